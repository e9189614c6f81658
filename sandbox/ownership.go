package sandbox

// Labels on every container and network.
const (
	labelManaged    = "sandq.managed"
	labelInstance   = "sandq.instance"
	labelDeployment = "sandq.deployment"
	labelWorker     = "sandq.worker"
	labelRole       = "sandq.role"
	labelSandbox    = "sandq.sandbox"
	labelTopology   = "sandq.topology"
)

// Values of labelRole.
const (
	roleSandbox  = "sandbox"
	roleCompiler = "compiler"
)

func (t *topology) labels(role string) map[string]string {
	return map[string]string{
		labelManaged: "true", labelInstance: t.host.Instance, labelDeployment: t.host.Deployment, labelWorker: t.host.Worker,
		labelRole: role, labelSandbox: t.def.Name, labelTopology: t.id,
	}
}
