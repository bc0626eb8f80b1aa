import pytest

from tests.commands import ROOT, start

WARM = "tests.system.warm_start"


@pytest.fixture(scope="session")
def warm_socket(tmp_path_factory):
    address = str(tmp_path_factory.mktemp("warm") / "socket")
    with start(WARM, f"serve {address}", cwd=ROOT) as server:
        assert "ready\n" in server.stdout
        yield address
        server.kill()


@pytest.fixture
def start_warm(warm_socket):
    """`start`, with torch and fairseq imported already."""
    return lambda module, arguments, environment=(): start(
        WARM, f"{warm_socket} {module} {arguments}", environment, cwd=ROOT
    )
