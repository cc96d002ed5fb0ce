"""Chromium, and the example application as a process of its own."""

import os
import shutil
import socket
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import ROOT, free_port, wait_for
from tests.portal.browser.visitor import Visitor

expect.set_options(timeout=20_000)


@pytest.fixture(scope="package")
def browser():
    programs = [shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome")]
    assert any(programs), "Chromium is not on PATH: run scripts/setup.sh browser"
    # No name resolves, so the browser reaches nothing but these tests' own servers.
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        options = ["--disable-gpu", "--disable-quic", "--no-proxy-server", only_loopback]
        browser = playwright.chromium.launch(executable_path=next(filter(None, programs)), args=options)
        yield browser
        browser.close()


@pytest.fixture
def visitor(browser, shared):
    permissions = ["clipboard-read", "clipboard-write"]
    with browser.new_context(locale="en-US", permissions=permissions, reduced_motion="reduce") as context:
        visitor = Visitor(context.new_page())
        yield visitor
    assert visitor.faults == []


@pytest.fixture(scope="package")
def example_url(listener):
    role, port = listener.db.as_new_role("hookline_portal", "hookline_inbox"), free_port()
    command = [sys.executable, "-m", "flask", "--app", ROOT / "examples/app.py", "run", "--port", str(port)]
    environment = os.environ | {"DATABASE_URL": f"{role.cluster.dsn(role.name)} user={role.user}"}

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, env=environment) as process:
        try:
            wait_for(listens, "the example application")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture
def open_page(visitor, shared, listener, tenant):
    """Opens the listener's stand-alone page. Takes portal_token's options."""
    return lambda **options: visitor.page.goto(
        listener.url(f"/portal/#{shared.call('portal_token', tenant, **options)}")
    )
