import pytest

from support.optional import need


@pytest.fixture(autouse=True)
def _fresh_compiler():
    import singa

    torch = need("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.compiler.reset()
    torch.manual_seed(0)
    singa.torch_fallbacks(reset=True)
    yield
    torch.set_num_threads(threads)
