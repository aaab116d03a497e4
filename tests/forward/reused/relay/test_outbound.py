from tests.relay.test_outbound import (
    test_a_proxy_that_is_down_is_not_gone_round,
    test_a_tunnel_does_not_excuse_a_certificate,
    test_plain_http_goes_as_an_absolute_url_with_the_login_on_every_call,
)
