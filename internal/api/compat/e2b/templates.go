package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/build"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// The SDKs' default templates mean sandq's default sandbox, unless they are defined.
const baseTemplate, interpreterTemplate = "base", "code-interpreter-v1"

// A build's first two requests may reach different servers,
// so the ids that the first returns carry what the second needs.
const (
	templatePrefix = "tpl-"
	buildFormat    = "cpu%d-mb%d"
)

func (h *Handler) addTemplateRoutes() {
	h.control("GET /templates/aliases/{template}", (*client).findAlias)
	h.control("POST /v3/templates", (*client).requestBuild)
	h.control("POST /v2/templates/{template}/builds/{build}", (*client).build)
	h.control("GET /templates/{template}/builds/{build}/status", (*client).buildStatus)
	h.control("GET /templates/{template}/files/{hash}", (*client).requestUpload)
	h.handle("PUT /templates/{template}/files/{hash}", h.uploadForBuild)
	h.control("DELETE /templates/{template...}", (*client).deleteTemplate)
}

func templateID(name string) string { return templatePrefix + hex.EncodeToString([]byte(name)) }

// templateName takes a template's name or its id.
func templateName(text string) string {
	if encoded, found := strings.CutPrefix(text, templatePrefix); found {
		if name, err := hex.DecodeString(encoded); err == nil {
			return string(name)
		}
	}
	return text
}

// template looks among the fleet's sandboxes, and then the tenant's own names.
func (c *client) template(ctx context.Context, nameOrID string) (fleet.Template, error) {
	name := templateName(nameOrID)
	served, err := c.Service.Capacities(ctx)
	if err != nil {
		return fleet.Template{}, err
	}
	template := fleet.Template{Name: name, Sandbox: name}
	switch {
	case len(served[name]) > 0:
	case isBuiltIn(name):
		template.Sandbox = jobs.DefaultSandbox
	default:
		if template, err = c.Service.Template(ctx, c.caller(), name); errors.Is(err, fleet.ErrNotFound) {
			return template, refuse(http.StatusNotFound, "template %.130q not found: "+
				"no worker serves a sandbox of that name, and no image or snapshot has it", name)
		} else if err != nil {
			return template, err
		}
	}
	if !c.grant.Permits(template.Sandbox) {
		return template, refuse(http.StatusForbidden, "this key may not use the sandbox %q, only %q", template.Sandbox,
			c.grant.Sandboxes)
	}
	if len(served[template.Sandbox]) == 0 {
		return template, refuse(http.StatusServiceUnavailable, "no worker serves the sandbox %q", template.Sandbox)
	}
	return template, nil
}

func isBuiltIn(name string) bool {
	return name == baseTemplate || name == interpreterTemplate || name == jobs.DefaultSandbox
}

// checkNewName refuses a name that [client.template] would never reach.
func (c *client) checkNewName(ctx context.Context, name string) error {
	if name == "" || len(name) > 128 || templateName(name) != name {
		return refuse(http.StatusBadRequest, "name: must have 1 to 128 bytes, and not be a template's id")
	}
	served, err := c.Service.Capacities(ctx)
	if len(served[name]) > 0 || isBuiltIn(name) {
		return refuse(http.StatusBadRequest, "name: %q is one of the server's sandboxes", name)
	}
	return err
}

func (c *client) findAlias(w http.ResponseWriter, r *http.Request) error {
	template, err := c.template(r.Context(), r.PathValue("template"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, map[string]any{"templateID": templateID(template.Name), "public": false})
}

func (c *client) requestBuild(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Name, Alias        string
		Tags               []string
		CPUCount, MemoryMB uint16
	}
	if err := c.decode(r, &request); err != nil {
		return err
	}
	name := cmp.Or(request.Name, request.Alias)
	if len(request.Tags) > 0 {
		return notOffered("template tags", "use a name for each version")
	}
	if err := c.checkNewName(r.Context(), name); err != nil {
		return err
	}
	id := fmt.Sprintf(buildFormat, request.CPUCount, request.MemoryMB) + "-" + strings.ToLower(rand.Text())
	return writeJSON(w, http.StatusAccepted, map[string]any{
		"templateID": templateID(name), "buildID": id,
		"public": false, "names": []string{name}, "aliases": []string{name}, "tags": []string{},
	})
}

type buildRequest struct {
	FromImage, FromTemplate, StartCmd, ReadyCmd string
	FromImageRegistry                           map[string]any
	Steps                                       []templateStep
	Force                                       bool
}

func (c *client) build(w http.ResponseWriter, r *http.Request) error {
	var request buildRequest
	if err := c.decode(r, &request); err != nil {
		return err
	}
	template, err := c.templateToBuild(r, &request)
	if err != nil {
		return err
	}
	if len(request.Steps) > 0 || template.Built() {
		steps := &recipe{c, template.Image, request.FromImage != "" || !template.Built(), request.Steps}
		err = c.startBuild(r, service.BuildRequest{
			Sandbox: template.Sandbox, Tag: template.Name, Budget: template.Budget, Start: template.Start,
			Options: build.Options{Steps: steps.build, NoCache: request.Force},
		})
	} else if err = c.save(r.Context(), template); err == nil { // it is only a name for an image
		err = c.newReport(r, template.Sandbox, "ready").save(r.Context())
	}
	if err == nil {
		w.WriteHeader(http.StatusAccepted)
	}
	return err
}

// templateToBuild returns the template as it is before its steps.
func (c *client) templateToBuild(r *http.Request, request *buildRequest) (none fleet.Template, _ error) {
	ctx, name := r.Context(), templateName(r.PathValue("template"))
	var cpus, megabytes uint16
	switch _, err := fmt.Sscanf(r.PathValue("build"), buildFormat, &cpus, &megabytes); {
	case err != nil:
		return none, refuse(http.StatusNotFound, "build %.80q not found", r.PathValue("build"))
	case len(request.FromImageRegistry) > 0:
		return none, notOffered("registry credentials in a template", "log the workers in to the registry")
	}
	if err := cmp.Or(checkSteps(request.Steps), c.checkNewName(ctx, name)); err != nil {
		return none, err
	}
	if _, err := c.replaceable(ctx, name); err != nil {
		return none, err
	}
	template, err := c.template(ctx, cmp.Or(request.FromTemplate, baseTemplate))
	if err != nil {
		return none, err
	}
	if template.Snapshot != "" {
		return none, notOffered("a template built from a snapshot", "create sandboxes from the snapshot itself")
	}
	template.Name, template.Image, template.Created = name, cmp.Or(request.FromImage, template.Image), time.Now()
	template.Budget = limits.Budget{CPU: float64(cpus), Memory: limits.Bytes(megabytes) * limits.MiB}
	if request.StartCmd != "" || request.ReadyCmd != "" {
		template.Start = fleet.StartCommand{Command: request.StartCmd, Ready: request.ReadyCmd}
	}
	return template, c.checkGranted(ctx, &template, len(request.Steps) > 0)
}

// checkGranted fails a build whose sandboxes could never be created.
func (c *client) checkGranted(ctx context.Context, template *fleet.Template, hasSteps bool) error {
	policy, err := c.Service.Policy(ctx, template.Sandbox)
	if err != nil {
		return err
	}
	trial := c.newSandbox(template.Sandbox).session
	trial.Command, trial.Image, trial.Budget = []string{"true"}, template.Image, template.Budget
	if hasSteps { // the builder checks the image, which may be the sandbox's own or a tag
		trial.Image = ""
	}
	_, err = policy.Resolve(trial)
	return err
}

// deleteTemplate also deletes a snapshot's files, or a built image.
func (c *client) deleteTemplate(w http.ResponseWriter, r *http.Request) error {
	ctx, name := r.Context(), templateName(r.PathValue("template"))
	template, err := c.Service.Template(ctx, c.caller(), name)
	if err == nil && !c.grant.Permits(template.Sandbox) {
		err = fmt.Errorf("template %.130q: %w", name, fleet.ErrNotFound)
	}
	if err == nil {
		err = c.deleteFiles(ctx, template)
	}
	if err == nil {
		err = c.Service.Untag(ctx, c.caller(), template)
	}
	return noContent(w, err)
}

// replaceable returns the template of that name, if there is one, unless the client could not delete it.
func (c *client) replaceable(ctx context.Context, name string) (fleet.Template, error) {
	found, err := c.Service.Template(ctx, c.caller(), name)
	if err == nil && !c.grant.Permits(found.Sandbox) {
		err = refuse(http.StatusForbidden, "name: %q is taken, in a sandbox that this key may not use", name)
	} else if errors.Is(err, fleet.ErrNotFound) {
		err = nil
	}
	return found, err
}

// save replaces the template of the same name.
func (c *client) save(ctx context.Context, template fleet.Template) error {
	replaced, err := c.replaceable(ctx, template.Name)
	if err == nil && replaced.Built() {
		err = c.Service.Untag(ctx, c.caller(), replaced)
	}
	if err != nil {
		return err
	}
	if err := c.Service.SaveTemplate(ctx, c.caller(), template); err != nil {
		return err
	}
	_ = c.deleteFiles(ctx, replaced) // or else they expire
	return nil
}

func (c *client) deleteFiles(ctx context.Context, template fleet.Template) error {
	if template.Snapshot == "" {
		return nil
	}
	if err := c.Service.DeleteSnapshot(ctx, c.caller(), template.Snapshot); !errors.Is(err, fleet.ErrNotFound) {
		return err
	}
	return nil
}
