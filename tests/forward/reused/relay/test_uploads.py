from tests.relay.test_uploads import *

del test_a_body_is_not_invited_to_a_bad_address  # mitmproxy invites every body.
del test_a_trailer_cannot_reach_the_next_request_on_its_connection  # mitmproxy reads no trailers.
