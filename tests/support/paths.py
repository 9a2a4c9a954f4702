"""Files of the checkout that tests read."""

from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
USER_CODE = CHECKOUT / "tests" / "user_code"
PLANTED = USER_CODE / "planted_port.py"
