"""TLS, proxies and kept connections, on loopback."""

import ssl

import pytest
import trustme

from tests.support.ports import free_port
from tests.support.reader import reading
from tests.support.server import Server


@pytest.fixture(autouse=True)
def no_network_settings(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy", "requests_ca_bundle", "curl_ca_bundle"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def test_a_certificate_is_checked_against_the_named_authority(run, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with Server(reading, tls=context) as secure:
        ran = run(url=secure.url)
        assert (ran.code, secure.posts) == (1, []) and "REQUESTS_CA_BUNDLE" in ran.err

        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "typo.pem"))
        assert "There is no certificate file" in run(url=secure.url).err

        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "authority.pem"))
        ran = run(url=secure.url.replace("127.0.0.1", "localhost"))
        assert (ran.code, secure.posts) == (1, []) and "TLS failed" in ran.err
        assert (run(url=secure.url).code, len(secure.posts)) == (0, 4)


def test_https_to_a_plain_server_names_the_fix(run, server):
    ran = run(url=server.url.replace("http:", "https:"))
    assert ran.code == 1 and "should start with http://" in ran.err


def test_the_environments_proxy_is_used(run, server, monkeypatch):
    with Server(reading) as proxy:
        monkeypatch.setenv("http_proxy", proxy.origin)
        assert (run().code, server.posts) == (0, [])
        assert [request.path for request in proxy.posts] == [f"{server.url}/chat/completions"] * 4

        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert (run(run_name="direct").code, len(server.posts), len(proxy.posts)) == (0, 4, 4)


def test_a_proxy_that_is_down_stops_the_run(run, server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    ran = run()
    assert (ran.code, server.posts) == (1, []) and "cannot connect" in ran.err


def test_a_thread_keeps_its_connection(run, server):
    run(num_samples=20, threads=1)
    assert (len(server.posts), server.counts["connections"]) == (20, 2)  # the other asks the server what it is
