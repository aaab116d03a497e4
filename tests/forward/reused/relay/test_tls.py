from tests.relay.test_tls import *

# TLS on the listening ports is not a feature of the forward port.
del test_both_ports_speak_tls_and_addresses_say_so, test_a_reload_takes_a_renewed_certificate
