from tests.relay.test_websockets import *
