package ports

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/sandq/sandq/internal/fleet"
)

const localhost = "localhost"

var (
	domainForm = regexp.MustCompile(`^([a-z0-9][a-z0-9-]*\.)*[a-z][a-z0-9-]*(:[1-9][0-9]{0,4})?$`)
	// labelForm takes any digits, so that a mistyped port's name does not lead to the API.
	labelForm = regexp.MustCompile(`^([0-9]+)-([^.]+)$`)
	// lifeForm is a session's key, and its epoch in base 36.
	lifeForm = regexp.MustCompile(`^([0-9a-f]{32})([0-9a-z]{1,12})$`)
)

// Domain is what the names of ports end in, with a port if its clients need one. The empty domain is localhost, on
// the port at which the API was called.
type Domain string

// Validate refuses what cannot be the end of a host name.
func (d Domain) Validate() error {
	if d != "" && !domainForm.MatchString(string(d)) {
		return errors.New("write a domain in lower case, such as ports.example.com or ports.example.com:8443")
	}
	return nil
}

// For returns the domain as it is for the sender of a request to the API.
func (d Domain) For(r *http.Request) string {
	if d != "" {
		return string(d)
	}
	if port := (&url.URL{Host: r.Host}).Port(); port != "" {
		return localhost + ":" + port
	}
	return localhost
}

// Host is a port's host name, PORT-ID.DOMAIN, taken apart.
type Host struct {
	// Port is zero if the name's is out of range.
	Port int
	ID   string
	// local means that the domain is localhost, under which a browser takes each name for a site of its own.
	local bool
}

// Parse reports whether a request's Host is the name of a port, under the domain or under localhost.
func (d Domain) Parse(hostPort string) (_ Host, isPort bool) {
	label, domain, _ := strings.Cut(hostname(hostPort), ".")
	if domain != localhost && (d == "" || domain != hostname(string(d))) {
		return Host{}, false
	}
	parts := labelForm.FindStringSubmatch(label)
	if parts == nil {
		return Host{}, false
	}
	port, err := strconv.ParseUint(parts[1], 10, 16)
	if err != nil {
		port = 0
	}
	return Host{Port: int(port), ID: parts[2], local: domain == localhost}, true
}

func hostname(hostPort string) string {
	return strings.ToLower(strings.TrimSuffix((&url.URL{Host: hostPort}).Hostname(), "."))
}

// hostOf names a port for one life of its session. To a browser, a later life is another origin.
func hostOf(session *fleet.Session, port int) Host {
	return Host{Port: port, ID: session.Key + strconv.FormatInt(session.Epoch, 36)}
}

func (h Host) label() string { return fmt.Sprintf("%d-%s", h.Port, h.ID) }

// sessionKey is empty for a name that [hostOf] did not make.
func (h Host) sessionKey() string {
	if parts := lifeForm.FindStringSubmatch(h.ID); parts != nil {
		return parts[1]
	}
	return ""
}

// subject is what the port's token signs.
func (h Host) subject() string { return "port " + h.label() }
