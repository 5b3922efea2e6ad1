import pytest

from penwatch.storage import open_store


@pytest.fixture(params=["local", "s3"])
def store(request, tmp_path):
    if request.param == "s3":
        return open_store(f"s3://{request.getfixturevalue('bucket')}/root")
    return open_store(str(tmp_path))
