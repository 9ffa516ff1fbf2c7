from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psutil
import pytest

from benchmarks.app_driver import running
from cardiotrack.messages import InputError
from cardiotrack.ui.server import make_server


@pytest.mark.parametrize("options", [{"address": "0.0.0.0"}, {"origins": ["heart.test:80"]}])
def test_other_computers_need_a_login(options):
    with pytest.raises(InputError, match="needs a login"):
        make_server(**options)


@pytest.mark.parametrize("content", ["", "{}", '{"ann": ""}', '["ann"]'])
def test_a_login_file_without_passwords_is_refused(tmp_path, content):
    (tmp_path / "users.json").write_text(content)
    with pytest.raises(InputError, match=r"users\.json"):
        make_server(login=tmp_path / "users.json")


def test_the_server_listens_on_loopback_and_a_login_guards_its_pages(tmp_path):
    (tmp_path / "users.json").write_text('{"ann": "right"}')
    client = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
    with running("cardiotrack", "serve", "--login", tmp_path / "users.json") as (address, server):
        sockets = psutil.Process(server.pid).net_connections()
        assert {one.laddr.ip for one in sockets} <= {"127.0.0.1", "::1"}
        with pytest.raises(InputError, match="Cannot listen"):
            make_server(port=int(address.rpartition(":")[2]))

        def page_after(password):
            client.open(f"{address}/login", f"username=ann&password={password}".encode())
            return client.open(f"{address}/motion_model").read().decode()

        refused = page_after("wrong")
        assert "Log in" in refused
        assert "http" not in refused
        assert "not a medical device" in page_after("right")
