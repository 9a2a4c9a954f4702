"""Products are reused only for the very same operands."""

import numpy as np
import pytest

from ttport.common.linear import Linear
from ttport.common.precision import Precision
from ttport.common.tensors import download, upload
from ttport.emulator.chip import matrix
from ttport.targets import open_device
from ttport.verify import kept_products
from ttport.verify.kept_products import reusing_products

X, WEIGHT = np.random.default_rng(0).normal(size=(2, 320, 320))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(kept_products.platformdirs, "user_cache_path", lambda _: tmp_path)
    return tmp_path / "products"


def product(x=X, weight=WEIGHT, fidelity="HiFi3"):
    device = open_device("emulator")
    return download(Linear(device, weight, np.ones(320), precision=Precision(fidelity))(upload(x, device)))


def one_value_changed(values):
    changed = values.copy()
    changed[-1, -1] += 1
    return changed


def test_a_repeated_product_is_not_computed(folder, monkeypatch):
    with reusing_products():
        first = product()
    monkeypatch.delattr(matrix, "multiply")
    with reusing_products():
        np.testing.assert_array_equal(product(), first)


@pytest.mark.parametrize(
    "change", [{"x": one_value_changed(X)}, {"weight": one_value_changed(WEIGHT)}, {"fidelity": "HiFi4"}]
)
def test_any_change_is_computed_anew(change, folder):
    with reusing_products():
        before, after = product(), product(**change)
    assert not np.array_equal(before, after)
    np.testing.assert_array_equal(after, product(**change))


def test_a_damaged_file_is_computed_anew(folder):
    with reusing_products():
        first = product()
        (file,) = folder.iterdir()
        file.write_bytes(file.read_bytes()[:1000])
        np.testing.assert_array_equal(product(), first)


def test_the_folder_stays_under_its_limit(folder, monkeypatch):
    monkeypatch.setattr(kept_products, "MOST_BYTES", 1_000_000)  # two products
    for scale in range(1, 5):
        with reusing_products():
            product(X * scale)
    assert len(list(folder.iterdir())) == 2
