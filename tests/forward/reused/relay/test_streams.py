from tests.relay.test_streams import *
