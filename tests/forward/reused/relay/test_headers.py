from tests.relay.test_headers import *

# It ends by calling one of Headway's own endpoints on the same connection.
del test_bodiless_answers_keep_their_fields_and_the_connection
