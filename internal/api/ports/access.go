package ports

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/fleet"
)

// A port's token is its host name, signed with the API token that asked for it. So any server can check it, and it
// ends with that API token. It comes in one of these.
const (
	tokenHeader    = "Sandq-Port-Token"
	tokenParameter = "sandq_port_token"
	localCookie    = "sandq-port-token"
	// domainCookie has the prefix with which no page of a sibling name can set it. A browser keeps it only where it
	// also says which site a request comes from.
	domainCookie = "__Host-" + localCookie
)

const arrivalParameter = "sandq_port_arrival"

// Link opens one port, for one life of its session.
type Link struct {
	Port  int    `json:"port"`
	URL   string `json:"url" doc:"The port's own origin."`
	Token string `json:"token" doc:"Opens this port only. Send it in the header Sandq-Port-Token."`
	Link  string `json:"link" doc:"For a browser: the URL with the token."`
}

// Link is for the sender of a request to the API, who has shown the API token and may use the session.
func (g *Gateway) Link(r *http.Request, apiToken string, session *fleet.Session, port int) Link {
	host, domain, scheme := hostOf(session, port), g.Domain.For(r), "https"
	if strings.HasSuffix("."+hostname(domain), "."+localhost) {
		scheme = "http"
	}
	origin, token := scheme+"://"+host.label()+"."+domain, g.Tokens.Sign(apiToken, host.subject())
	return Link{Port: port, URL: origin, Token: token, Link: origin + "/?" + tokenParameter + "=" + token}
}

// Serve answers a request to a host name from [Gateway.Link].
func (g *Gateway) Serve(w http.ResponseWriter, r *http.Request, host Host) {
	audit.Note(r.Context(), "port", host.Port)
	if token := r.URL.Query().Get(tokenParameter); token != "" {
		g.signIn(w, r, host, token)
		return
	}
	if mark := r.URL.Query().Get(arrivalParameter); mark != "" {
		arrive(w, r, host, mark)
		return
	}
	grant := g.Tokens.Find(tokens.Bearer(r))
	signer := g.signer(host, r.Header.Get(tokenHeader))
	if grant == nil && signer == nil {
		if FromAnotherOrigin(r) != "" {
			Refuse(w, http.StatusForbidden, "another page cannot use or open this port; open the port's own link")
			return
		}
		signer = g.cookieSigner(r, host)
	}
	if signer != nil {
		grant = signer
	}
	if grant == nil {
		refuseStranger(w)
		return
	}
	tokens.Accept(r.Context(), grant)
	audit.Note(r.Context(), "session_key", host.sessionKey())
	session, err := g.Service.FindSession(r.Context(), host.sessionKey())
	if err != nil {
		g.fail(w, r, err)
		return
	}
	// The dashboard's links are signed by an operator, for any tenant.
	mayUse := grant.Tenant == session.Tenant && grant.Permits(session.Sandbox) || signer != nil && signer.Operator
	if !mayUse || hostOf(&session, host.Port).ID != host.ID {
		g.fail(w, r, fleet.ErrNotFound)
		return
	}
	g.Forward(w, r, session, host.Port)
}

func refuseStranger(w http.ResponseWriter) {
	Refuse(w, http.StatusUnauthorized, "this port needs its token: open its link, or send the header "+tokenHeader)
}

// signer returns nil unless the token is the port's.
func (g *Gateway) signer(host Host, token string) *tokens.Grant {
	if token == "" {
		return nil
	}
	return g.Tokens.FindSigner(host.subject(), token)
}

func (g *Gateway) cookieSigner(r *http.Request, host Host) *tokens.Grant {
	cookie, err := r.Cookie(host.cookieName())
	if err != nil {
		return nil
	}
	return g.signer(host, cookie.Value)
}

func (h Host) cookieName() string {
	if h.local {
		return localCookie
	}
	return domainCookie
}

// signIn moves the token from the URL to a cookie, before any of the session's code has run.
func (g *Gateway) signIn(w http.ResponseWriter, r *http.Request, host Host, token string) {
	signer := g.signer(host, token)
	if signer == nil {
		refuseStranger(w)
		return
	}
	tokens.Accept(r.Context(), signer)
	audit.Note(r.Context(), "session_key", host.sessionKey())
	http.SetCookie(w, &http.Cookie{
		Name: host.cookieName(), Value: token, Path: "/", HttpOnly: true, Secure: !host.local,
		SameSite: http.SameSiteLaxMode,
	})
	next := url.Values{}
	if FromAnotherOrigin(r) != "" {
		next.Set(arrivalParameter, arrivalMark(token))
	}
	w.Header().Set("Cache-Control", "no-store")
	// Only a redirect will do: a page can read the address of the one before it.
	http.Redirect(w, r, replaceParameter(r, tokenParameter, next), http.StatusSeeOther)
}

// arrive ends a sign-in that another page began, such as the dashboard. After redirects alone the request would still
// be that page's, as would each reload. After a refresh it is the port's own.
func arrive(w http.ResponseWriter, r *http.Request, host Host, mark string) {
	cookie, err := r.Cookie(host.cookieName())
	if err != nil || !hmac.Equal([]byte(mark), []byte(arrivalMark(cookie.Value))) {
		refuseStranger(w)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Type", "text/html")
	w.Header().Set("Refresh", "0; url="+replaceParameter(r, arrivalParameter, url.Values{}))
}

// arrivalMark shows that the token was given, and does not give it away.
func arrivalMark(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }

// replaceParameter returns the request's path and query, with other parameters in place of one.
func replaceParameter(r *http.Request, name string, others url.Values) string {
	query := r.URL.Query()
	query.Del(name)
	maps.Copy(query, others)
	// Two slashes would name another host.
	return (&url.URL{Path: "/" + strings.TrimLeft(r.URL.Path, "/"), RawQuery: query.Encode()}).RequestURI()
}

// FromAnotherOrigin returns the header that shows a request to come from a page of another origin, if any does.
func FromAnotherOrigin(r *http.Request) (header string) {
	origin := r.Header.Get("Origin")
	if _, host, _ := strings.Cut(origin, "://"); origin != "" && (host == "" || !strings.EqualFold(host, r.Host)) {
		return "Origin"
	}
	// A link or an image sends no Origin.
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" && site != "same-origin" && site != "none" {
		return "Sec-Fetch-Site"
	}
	return ""
}

// removeCredentials leaves the session's server its own, and none of ours.
func (g *Gateway) removeCredentials(header http.Header) {
	for _, name := range []string{tokenHeader, "E2b-Traffic-Access-Token"} {
		header.Del(name)
	}
	for _, name := range []string{"Authorization", "X-Api-Key"} {
		if slices.ContainsFunc(header.Values(name), g.hasAPIToken) {
			header.Del(name)
		}
	}
	// They are not parsed, which would drop those that break the standard.
	cookies := strings.Split(strings.Join(header.Values("Cookie"), "; "), ";")
	cookies = slices.DeleteFunc(cookies, isOurCookie)
	header.Del("Cookie")
	if kept := strings.TrimSpace(strings.Join(cookies, ";")); kept != "" {
		header.Set("Cookie", kept)
	}
}

func (g *Gateway) hasAPIToken(value string) bool {
	token := value[strings.LastIndexByte(value, ' ')+1:]
	return g.Tokens.Find(token) != nil || g.Tokens.Find(strings.TrimPrefix(token, "e2b_")) != nil
}

func isOurCookie(pair string) bool {
	name, _, _ := strings.Cut(pair, "=")
	name = strings.TrimSpace(name)
	return name == localCookie || name == domainCookie
}

// confine takes from a response all that would act beyond its own host name.
func confine(response *http.Response) error {
	header := response.Header
	header.Del("Clear-Site-Data")  // it clears the cookies of sibling names too
	header.Del("X-Accel-Redirect") // nginx, in front of this server, would serve any of its locations
	// No cache may answer a request that would have been refused here.
	header.Add("Cache-Control", "private")
	header.Add("Vary", "Sec-Fetch-Site")
	var cookies []string
	for _, cookie := range header.Values("Set-Cookie") {
		if !isOurCookie(cookie) {
			cookies = append(cookies, withoutDomain(cookie))
		}
	}
	header["Set-Cookie"] = cookies
	if header.Get("Referrer-Policy") == "" { // the name of an E2B sandbox's port may be its only secret
		header.Set("Referrer-Policy", "same-origin")
	}
	return nil
}

func withoutDomain(cookie string) string {
	parts := strings.Split(cookie, ";")
	attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
		name, _, _ := strings.Cut(attribute, "=")
		return strings.EqualFold(strings.TrimSpace(name), "domain")
	})
	return strings.Join(parts[:1+len(attributes)], ";")
}
