package supervisor

// Hostname is the name of every container in which jobs run.
const Hostname = "sandbox"

// Hosts is such a container's /etc/hosts. As on Ubuntu, localhost has only its IPv4 address: some clients
// try only the first, and many servers listen on that alone.
const Hosts = "127.0.0.1\tlocalhost\n::1\tip6-localhost ip6-loopback\n127.0.0.1\t" + Hostname + "\n"

// hostFiles is the content of each of wire.HostFiles.
var hostFiles = map[string]string{"hosts": Hosts, "hostname": Hostname + "\n"}
