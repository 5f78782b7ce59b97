from contextlib import contextmanager

import pytest

from qfleet_schemas.errors import QfleetError


@contextmanager
def refused(code, match=None):
    with pytest.raises(QfleetError, match=match) as caught:
        yield caught
    assert caught.value.code is code, caught.value
