import pytest
from report.browser import start_browser
from report.served import serving


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = start_browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def site(browser):
    with serving() as site:
        yield site
        browser.leave()
