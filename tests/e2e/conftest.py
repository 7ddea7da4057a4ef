import pytest

pytest.register_assert_rewrite("tests.e2e.programs")

from tests.e2e.programs import free_ports, installed, serving  # noqa: E402


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    """The URL of an Ollama server that has the models `smol-stock` and `smol-tools`."""
    home, host = tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{free_ports()}"
    installed("models/manifests")
    with serving(
        [installed("ollama/bin/ollama"), "serve"],
        f"http://{host}/api/version",
        home / "log",
        HOME=home,
        OLLAMA_HOST=host,
        OLLAMA_MODELS=installed("models/"),
        OLLAMA_NO_CLOUD=1,
        OLLAMA_NOPRUNE=1,
    ):
        yield f"http://{host}"
