from unittest.mock import Mock

import psutil
import pytest

from benchmarks.app_driver import PATIENCE_MS, log_in, running
from cardiotrack.messages import InputError
from cardiotrack.ui.components import STATIC
from cardiotrack.ui.server import make_server, page


@pytest.mark.parametrize("options", [{"address": "0.0.0.0"}, {"origins": ["heart.test:80"]}])
def test_other_computers_need_a_login(options):
    with pytest.raises(InputError, match="needs a login"):
        make_server(**options)


@pytest.mark.parametrize("content", ["", "{}", '{"ann": ""}', '["ann"]'])
def test_a_login_file_without_passwords_is_refused(tmp_path, content):
    (tmp_path / "users.json").write_text(content)
    with pytest.raises(InputError, match=r"users\.json"):
        make_server(login=tmp_path / "users.json")


def test_a_login_keeps_the_link_and_sign_out_ends_its_tabs_and_cookie(browser, tmp_path):
    (tmp_path / "users.json").write_text('{"<ann>": "right"}')
    serving = running("cardiotrack", "serve", "--login", tmp_path / "users.json")
    with serving as (address, server), browser.new_context() as own, browser.new_context() as copy:
        sockets = psutil.Process(server.pid).net_connections()
        assert {one.laddr.ip for one in sockets} <= {"127.0.0.1", "::1"}
        with pytest.raises(InputError, match="Cannot listen"):
            make_server(port=int(address.rpartition(":")[2]))
        for context in (own, copy):
            context.set_default_timeout(PATIENCE_MS)

        page, link = own.new_page(), f"{address}/motion_model?kept=1,2"
        page.goto(link)
        log_in(page, "<ann>", "wrong")
        page.get_by_text("password is wrong").wait_for()
        log_in(page, "<ann>", "right")
        page.wait_for_url(link)
        assert page.locator("header .user").inner_text() == "<ann>"
        assert str(STATIC.parent) not in page.content()

        copy.add_cookies(own.cookies())
        with (elsewhere := copy.new_page()).expect_websocket() as opening:
            elsewhere.goto(link)
        elsewhere.locator("[data-measure]").first.wait_for()
        (leaving := own.new_page()).goto(f"{address}/logout")
        page.get_by_label("Password").wait_for()
        if not opening.value.is_closed():
            opening.value.wait_for_event("close")
        assert "/login" in copy.request.get(link).url

        log_in(leaving, "<ann>", "right")
        leaving.wait_for_url("**/explorer*", wait_until="commit")


@pytest.mark.parametrize(
    ("remote_ip", "host", "headers", "is_offered"),
    [
        ("127.0.0.1", "localhost:5006", {}, True),
        ("::1", "[::1]:5006", {}, True),
        ("192.0.2.7", "localhost:5006", {}, False),
        ("127.0.0.1", "heart.test", {}, False),
        ("127.0.0.1", "localhost:5006", {"X-Forwarded-For": "192.0.2.7"}, False),
    ],
)
def test_without_a_login_only_this_computer_gets_the_data(
    monkeypatch, tmp_path, remote_ip, host, headers, is_offered
):
    request = Mock(remote_ip=remote_ip, host=host, headers=headers)
    state = Mock(user=None, curdoc=Mock(session_context=Mock(request=request)))
    monkeypatch.setattr("cardiotrack.ui.access.pn", Mock(state=state))
    monkeypatch.setattr("cardiotrack.ui.server.pn", Mock())
    monkeypatch.setattr("cardiotrack.ui.server.Explorer", explorer := Mock())
    page("explorer", tmp_path)
    explorer.assert_called_once_with(tmp_path if is_offered else None)
