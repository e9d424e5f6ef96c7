"""A pure function: nothing here opens a socket."""

import pytest

from asyncloader.storage.addresses import is_public

PUBLIC = "1.1.1.1 9.255.255.255 11.0.0.0 100.128.0.0 172.32.0.1 192.0.1.1 223.255.255.255"
NOT_PUBLIC = """
0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.0.1 168.63.129.16
169.254.169.254 172.16.0.1 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.1.1 198.18.0.1
203.0.113.1 224.0.0.1 239.255.255.250 240.0.0.1 255.255.255.255
"""
NOT_PUBLIC_6 = """
:: ::1 ::10.0.0.1 ::1.1.1.1 ::ffff:0:a00:1 64:ff9b:1::1 100::1 2001::1 2001:db8::1 2002:a00:1::1
3fff::1 fc00::1 fd00:ec2::254 fe80::1 fe80::1%eth0 fec0::1 ff02::1 ff0e::1
"""


@pytest.mark.parametrize("prefix", ["", "::ffff:", "64:ff9b::"])
def test_ipv4_also_inside_ipv6(prefix):
    addresses = PUBLIC.split() + NOT_PUBLIC.split()
    assert [each for each in addresses if is_public(prefix + each)] == PUBLIC.split()


def test_ipv6():
    public = ["2001:4860::1", "2606:4700::1111", "2a00::1"]
    assert list(filter(is_public, public + NOT_PUBLIC_6.split())) == public
