package store

import (
	"fmt"
	"log/slog"
)

// LibraryLog adapts a logger for asynq. All but Fatal goes to debug level, since asynq only logs
// outages, which the store already reports once.
type LibraryLog struct{ Logger *slog.Logger }

// Debug is part of asynq's logger.
func (l LibraryLog) Debug(args ...any) { l.Logger.Debug(fmt.Sprint(args...), "library", "asynq") }

// Info is part of asynq's logger.
func (l LibraryLog) Info(args ...any) { l.Debug(args...) }

// Warn is part of asynq's logger.
func (l LibraryLog) Warn(args ...any) { l.Debug(args...) }

// Error is part of asynq's logger.
func (l LibraryLog) Error(args ...any) { l.Debug(args...) }

// Fatal is part of asynq's logger.
func (l LibraryLog) Fatal(args ...any) { l.Logger.Error(fmt.Sprint(args...), "library", "asynq") }
