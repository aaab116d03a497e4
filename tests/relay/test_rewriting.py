"""Addresses under the upstream's base URL are pointed at the proxy. No connection is made here."""

import pytest
from yarl import URL

from headway_proxy.relay.addresses import AddressRewriter, parse_address


def rewriter(base="https://api.example.com/v1", target="/r/job/api/items"):
    return AddressRewriter(URL(base), parse_address(target), "proxy:8787")


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("https://api.example.com/v1/a%2Fb?x=%7e#top", "http://proxy:8787/r/job/api/a%2Fb?x=%7e#top"),
        ("HTTPS://API.example.com:443/v1", "http://proxy:8787/r/job/api"),
        ("//api.example.com/v1/a", "//proxy:8787/r/job/api/a"),
        ("/v1/a", "/r/job/api/a"),
        ("/v1?page=2", "/r/job/api?page=2"),
        ("/v1/a/../b", "/r/job/api/b"),
    ],
)
def test_an_address_under_the_base_url_keeps_its_form(reference, expected):
    assert rewriter().reference(reference) == expected


@pytest.mark.parametrize(
    "reference",
    [
        "",
        "next",
        "?page=2",
        "https://api.example.com/v1/%2e%2e/admin",
        "http://api.example.com/v1/a",
        "https://api.example.com:8443/v1/a",
        "https://api.example.com.example.net/v1/a",
        "https://api.example.com@example.net/v1/a",
        "https://api.example.com:99999/v1/a",
        "https://[broken/v1",
        "urn:/v1/a",
    ],
)
def test_any_other_address_is_left_alone(reference):
    assert rewriter().reference(reference) == reference


@pytest.mark.parametrize(
    "reference",
    ["/v10/a", "/login?next=1", "/v1/../admin", "/v1/%2e%2e/other/x", "/r/job/other/x", "/_headway/"],
)
def test_a_path_outside_the_prefix_leads_to_the_upstream_and_not_into_the_proxy(reference):
    assert rewriter().reference(reference) == f"https://api.example.com{reference}"


@pytest.mark.parametrize(
    ("target", "reference", "expected"),
    [
        ("/api/a/b", "../c", "/api/c"),
        ("/api/a", "../other/x", "https://api.example.com/v1/../other/x"),
        ("/api", "other/x", "https://api.example.com/other/x"),
        ("/api", "v1/x", "/api/x"),
        ("/api/a", "\\other/x", "/api/\\other/x"),
    ],
)
def test_a_relative_path_cannot_climb_out_of_the_mount(target, reference, expected):
    assert rewriter(target=target).reference(reference) == expected


def test_a_bare_origin_maps_to_the_mount():
    assert rewriter("http://[::1]:81").reference("http://[::1]:81") == "http://proxy:8787/r/job/api"


def test_only_the_targets_of_links_change():
    links = '</v1/a?x=1,2>; rel="next"; title="see \\" </v1/b>", <https://example.net/>; rel=help, </v1>'
    expected = links.replace("</v1/a", "</r/job/api/a").replace("</v1>", "</r/job/api>")
    assert rewriter().links(links) == expected


@pytest.mark.parametrize(
    ("cookie", "expected"),
    [
        ("a=1; Path=/; HttpOnly", "a=1; Path=/r/job/api; HttpOnly"),
        ("a=1;path=/v1/", "a=1;path=/r/job/api"),
        ("a=1; Path=/v1/items", "a=1; Path=/r/job/api/items"),
        ("a=1; Path=/other", "a=1; Path=/other"),
        ("Path=/", "Path=/"),
        ("a=1; Domain=.Example.com; Secure", "a=1; Secure"),
        ("a=1; Domain=ample.com", "a=1; Domain=ample.com"),
        ("__Host-a=1; Secure; Path=/", "__Host-a=1; Secure; Path=/r/job/api"),
    ],
)
def test_cookies_are_confined_to_the_mount(cookie, expected):
    assert rewriter().cookie(cookie) == expected


def test_a_cookie_set_at_the_mount_does_not_default_to_its_parent():
    assert rewriter(target="/api").cookie("a=1") == "a=1; Path=/api"
