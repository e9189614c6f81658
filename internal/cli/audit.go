package cli

import (
	"cmp"
	"errors"
	"log/slog"

	"github.com/sandq/sandq/internal/audit"
)

// AuditFlag is embedded by the commands that serve others.
type AuditFlag struct {
	AuditLog string `env:"SANDQ_AUDIT_LOG" placeholder:"FILE" help:"Record who did what, as JSON Lines; - is stdout."`
}

// WithAuditLog calls serve with the log that the flag names, or with nil if it names none.
func (a *App) WithAuditLog(flag AuditFlag, logger *slog.Logger, serve func(*audit.Log) error) error {
	if flag.AuditLog == "" {
		return serve(nil)
	}
	log, err := audit.Open(flag.AuditLog, a.Stdout, cmp.Or(logger, a.warnings()))
	if err != nil {
		return Usagef("--audit-log: %w", err)
	}
	return errors.Join(serve(log), log.Close())
}
