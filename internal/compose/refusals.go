package compose

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
)

// accepted lists the keys of each part that are honoured, and after "|" those that change nothing in a session.
var accepted = map[string]string{
	"": "services networks volumes | name",
	"service": "image build command entrypoint environment env_file working_dir user healthcheck depends_on links " +
		"hostname container_name networks network_mode volumes cpus mem_limit pids_limit shm_size deploy cap_add " +
		"privileged profiles | init restart stop_grace_period stop_signal ports expose labels annotations logging " +
		"tty stdin_open attach pull_policy platform tmpfs mem_reservation memswap_limit cpu_shares develop",
	"build": "context dockerfile dockerfile_inline args target | " +
		"labels tags cache_from cache_to no_cache pull platforms network",
	"deploy": "resources replicas | restart_policy labels mode",
}

// usualCapabilities are those of any Docker container, so to add one changes nothing.
var usualCapabilities = strings.Fields("CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP SETFCAP " +
	"NET_BIND_SERVICE NET_RAW SYS_CHROOT MKNOD AUDIT_WRITE")

func refuseKeys(model map[string]any) error {
	var refused []string
	check := func(part, place string, value any) map[string]any {
		keys, _ := value.(map[string]any)
		for key := range keys {
			if !strings.HasPrefix(key, "x-") && !slices.Contains(strings.Fields(accepted[part]), key) {
				refused = append(refused, place+key)
			}
		}
		return keys
	}
	services, _ := check("", "", model)["services"].(map[string]any)
	for name, written := range services {
		place := "services." + name + "."
		service := check("service", place, written)
		check("build", place+"build.", service["build"])
		check("deploy", place+"deploy.", service["deploy"])
	}
	if len(refused) > 0 {
		slices.Sort(refused)
		return fmt.Errorf("a session cannot honour %s", strings.Join(refused, ", "))
	}
	return nil
}

// refusePrivileges is for what no machine has.
func refusePrivileges(s *types.ServiceConfig) error {
	for _, name := range s.CapAdd {
		if !slices.Contains(usualCapabilities, strings.TrimPrefix(strings.ToUpper(name), "CAP_")) {
			return fmt.Errorf("cap_add: a machine does not get %s", name)
		}
	}
	switch {
	case s.Privileged:
		return errors.New("privileged: no machine is")
	case s.GetScale() != 1:
		return errors.New("deploy.replicas: a session has one of each service")
	case s.Deploy != nil && s.Deploy.Resources.Reservations != nil && len(s.Deploy.Resources.Reservations.Devices) > 0:
		return errors.New("deploy.resources.reservations.devices: a machine has none")
	}
	return nil
}

// checkNetworks refuses services that the file keeps apart, since a session has one network.
func checkNetworks(loaded *types.Project, main string) (offline bool, _ error) {
	offline = isOffline(loaded, main)
	for _, name := range loaded.ServiceNames() {
		s := loaded.Services[name]
		mode := s.NetworkMode
		if !slices.Contains([]string{"", "bridge", "none"}, mode) && !strings.HasPrefix(mode, "service:") {
			return false, fmt.Errorf("services.%s.network_mode: a session cannot join %q", name, mode)
		}
		for network, place := range s.Networks {
			if place != nil && place.Ipv4Address+place.Ipv6Address != "" {
				return false, fmt.Errorf("services.%s.networks.%s: a service has no address of its own; use its name",
					name, network)
			}
		}
		shared := slices.ContainsFunc(networksOf(loaded, name), func(network string) bool {
			return slices.Contains(networksOf(loaded, main), network)
		})
		if name != main && !shared {
			return false, fmt.Errorf("services.%s: it shares no network with %s, and a session has only one",
				name, main)
		}
		if offline && !isOffline(loaded, name) {
			return false, fmt.Errorf("services.%s: it has a way out that %s lacks, and a session has only one network",
				name, main)
		}
	}
	return offline, nil
}

func networksOf(loaded *types.Project, name string) []string {
	s := loaded.Services[name]
	if other, joins := strings.CutPrefix(s.NetworkMode, "service:"); joins {
		return networksOf(loaded, other) // it depends on that one, so this ends
	}
	if s.NetworkMode == "bridge" {
		return []string{"default"}
	}
	return slices.Collect(maps.Keys(s.Networks))
}

func isOffline(loaded *types.Project, name string) bool {
	return !slices.ContainsFunc(networksOf(loaded, name), func(network string) bool {
		return !loaded.Networks[network].Internal
	})
}

// checkPorts refuses two services that say they listen on one port.
func checkPorts(loaded *types.Project) error {
	users := map[string]string{}
	for _, name := range loaded.ServiceNames() {
		ports := slices.Clone(loaded.Services[name].Expose)
		for _, port := range loaded.Services[name].Ports {
			ports = append(ports, fmt.Sprintf("%d/%s", port.Target, port.Protocol))
		}
		for _, port := range ports {
			port = strings.TrimSuffix(port, "/tcp")
			if other := users[port]; other != "" && other != name {
				return fmt.Errorf("services.%s: %s has port %s too, and a session's services share their ports",
					name, other, port)
			}
			users[port] = name
		}
	}
	return nil
}

// checkVolumes refuses files that two services would share: each has its own disk.
func checkVolumes(loaded *types.Project, main string) error {
	type use struct {
		service string
		*types.ServiceVolumeConfig
	}
	var earlier []use
	for _, name := range loaded.ServiceNames() {
		for _, volume := range loaded.Services[name].Volumes {
			if volume.Source == nowhere && name != main {
				return fmt.Errorf("services.%s.volumes: %s has the task's logs too, and %s", name, main, cannotShare)
			}
			for _, other := range earlier {
				changes := !other.ReadOnly || !volume.ReadOnly
				if other.service != name && changes && overlap(other.ServiceVolumeConfig, &volume) {
					return fmt.Errorf("services.%s.volumes: %s has %s too, and %s",
						name, other.service, volume.Source, cannotShare)
				}
			}
			if earlier = append(earlier, use{name, &volume}); len(earlier) > maxVolumes {
				return fmt.Errorf("its services have more than %d volumes", maxVolumes)
			}
		}
	}
	return nil
}

const (
	cannotShare = "services cannot share files that change"
	maxVolumes  = 1000
)

// overlap reports whether two mounts have a file in common.
func overlap(a, b *types.ServiceVolumeConfig) bool {
	if a.Type != b.Type || a.Source == "" || b.Source == "" {
		return false
	}
	holds := func(outer, inner string) bool {
		rest, err := filepath.Rel(outer, inner)
		return err == nil && filepath.IsLocal(rest)
	}
	return holds(a.Source, b.Source) || holds(b.Source, a.Source)
}
