"""The proxy's pure parts. No socket is opened here."""
import random
import unittest

from egress_http import Malformed, Request
from egress_relay import Mask
from egress_rules import Denied, Rules, canonical

RULES = Rules([
    {"name": "api.example.com", "ports": [443]},
    {"name": "*.example.org", "ports": [80, 443]},
    {"range": "10.1.0.0/24", "ports": [5432]},
])


class AddressRules(unittest.TestCase):
    def test_listed_hosts_and_ports_are_admitted(self):
        for host, port in [("API.example.com.", 443), ("a.b.example.org", 80), ("::ffff:10.1.0.7", 5432)]:
            RULES.check(canonical(host), port)

    def test_all_else_is_denied(self):
        for host, port in [
            ("api.example.com", 80), ("x.api.example.com", 443), ("api.example.com.example.net", 443),
            ("example.org", 443), ("badexample.org", 443), ("a\0.example.org", 443), ("a b.example.org", 443),
            ("10.1.0.7", 443), ("10.1.1.7", 5432), ("167837703", 5432), ("8.8.8.8", 443),
        ]:
            with self.subTest(host), self.assertRaises(Denied):
                RULES.check(canonical(host), port)

    def test_a_name_may_not_lead_to_a_private_address(self):
        for address in [
            "127.0.0.1", "0.0.0.0", "10.1.0.7", "172.17.0.1", "192.168.1.1", "169.254.0.1", "100.64.0.1", "224.0.0.1",
            "255.255.255.255", "192.0.0.192", "::", "::1", "fe80::1", "fd00::1", "fec0::1", "ff02::1",
            "::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::a00:1", "2002:a00:1::",
        ]:
            with self.subTest(address), self.assertRaises(Denied):
                RULES.usable([address], 443)

    def test_only_public_and_listed_addresses_are_kept(self):
        resolved = ["10.1.0.7", "10.2.0.7", "8.8.8.8", "2600::1", "64:ff9b::808:808"]
        self.assertEqual(RULES.usable(resolved, 5432), ["10.1.0.7", "8.8.8.8", "2600::1", "64:ff9b::808:808"])


class Masking(unittest.TestCase):
    def test_a_secret_is_blanked_wherever_the_stream_is_cut(self):
        text = b"sesecret-1 secret-1secret-"
        for size in range(1, len(text) + 1):
            mask = Mask([b"secret-1"])
            pieces = [mask.feed(text[at:at + size]) for at in range(0, len(text), size)]
            self.assertEqual(b"".join(pieces) + mask.release(), b"se******** ********secret-")


class Parsing(unittest.TestCase):
    def test_a_damaged_head_is_refused_or_stays_one_request(self):
        chance = random.Random(1)
        for _ in range(5000):
            head = bytearray(b"GET http://a.example.com:80/p?q=PLACE HTTP/1.1\r\nAuthorization: Basic UExBQ0U=\r\nA: b")
            for _ in range(chance.randint(1, 4)):
                head[chance.randrange(len(head))] = chance.choice(b"\r\n\0 :[]@/\xff9")
            try:
                request = Request(bytes(head), b"")
                request.destination()
                request.insert({"PLACE": "secret"})
            except Malformed:
                continue
            encoded = request.encode("a.example.com", 80, 80)
            self.assertEqual(encoded.index(b"\r\n\r\n"), len(encoded) - 4)
            self.assertEqual({encoded.count(b"\r"), encoded.count(b"\n")}, {encoded.count(b"\r\n")})
