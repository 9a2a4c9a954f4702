"""One call of the emulator as a script for real ttnn, which needs nothing of ttport."""

from pathlib import Path

import numpy as np

from ttport.common.ttnn_source import OPENING, Source
from ttport.emulator.table import OPS
from ttport.rules.calls import Call
from ttport.verify.replay.recording import prediction_of

_SCRIPT = '''"""ttnn.{op} gave other bits than ttport's emulator expects of {platform}. Exits with 1 if so."""

{opening}

result = ttnn.{op}(
{arguments}
)
results = result if isinstance(result, tuple | list) else [result]
values = np.concatenate([ttnn.to_torch(results[place]).double().numpy().ravel() for place in {places}])
ttnn.close_device(device)
same = np.isclose(values, arrays["expected"], rtol=0, atol=0, equal_nan=True)
print(f"{{same.mean():.4%}} of {{same.size}} values are as expected")
raise SystemExit(0 if same.all() else 1)
'''


def write(call: Call, path: Path, device_id: int = 0) -> None:
    """Write the script to ``path``, and its inputs and expected values beside it as .npz."""
    source = Source()
    defaults = OPS[call.op].defaults
    lines = []
    for name, value in call.arguments.items():
        if value is not None and value is not defaults[name]:
            lines.append(f"    {name}={source.of(value)},")
    predicted = prediction_of(call).results
    expected = np.concatenate([values.ravel() for values in predicted.values()])
    opening, platform = OPENING.format(device_id=device_id), call.first_result.platform
    text = _SCRIPT.format(
        op=call.op, platform=platform, opening=opening, arguments="\n".join(lines), places=[*predicted]
    )
    source.save(path, text, expected=expected)
