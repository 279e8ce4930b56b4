"""A headless browser for the tests of the HTML report. `make test` installs one."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from pages import ROOT

_CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),  # Chromium does not start as root without it
]


class Page:
    def __init__(self, driver, errors):
        self.driver, self.errors = driver, errors

    def open(self, path, fragment=""):
        self.driver.get("about:blank")
        self.driver.get(f"{path.as_uri()}#{fragment}")

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)", selector)

    def click(self, selector):
        self.driver.find_element(By.CSS_SELECTOR, selector).click()
        self.settle()

    def settle(self):
        """The events hashchange and toggle come after the click or key that causes them has returned."""
        self.driver.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
        WebDriverWait(self.driver, 10, 0.02).until(lambda _: not self.texts("details[open] > summary:only-child"))

    def press(self, *keys):
        for key in keys:
            self.driver.switch_to.active_element.send_keys(key)
            self.settle()

    def focused(self):
        return self.run("return document.activeElement.textContent")

    @contextmanager
    def as_phone(self):
        """Firefox's driver emulates no phone, so there the window is only made narrow."""
        if self.driver.name == "firefox":
            self.driver.set_window_size(390, 844)
            yield
            self.driver.set_window_size(1400, 900)
            return
        metrics = {"width": 390, "height": 844, "deviceScaleFactor": 2, "mobile": True}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        yield
        self.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    def type(self, selector, keys):
        self.driver.find_element(By.CSS_SELECTOR, selector).send_keys(keys)


def _find(name):
    return shutil.which(name) or shutil.which(name, path=ROOT / ".venv" / "tools" / "bin")


def _chromium(binary):
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.arguments.extend(_CHROMIUM_FLAGS)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    driver = webdriver.Chrome(options, webdriver.ChromeService(_find("chromedriver")))
    # Its log also holds what the page's security policy refused.
    return Page(driver, lambda: [line["message"] for line in driver.get_log("browser")])


def _firefox(binary):
    options, errors = webdriver.FirefoxOptions(), []
    options.binary_location, options.enable_bidi = binary, True
    options.add_argument("--headless")
    driver = webdriver.Firefox(options, webdriver.FirefoxService(_find("geckodriver")))
    driver.script.add_javascript_error_handler(errors.append)
    return Page(driver, lambda: errors)


@contextmanager
def headless_browser():
    if (binary := _find("chromium") or _find("google-chrome")) and _find("chromedriver"):
        page = _chromium(binary)
    elif (binary := _find("firefox")) and _find("geckodriver"):
        page = _firefox(binary)
    else:
        pytest.fail("needs a browser and its driver: run `ci/tools.sh browser`")
    with page.driver:
        page.driver.set_window_size(1400, 900)
        yield page
