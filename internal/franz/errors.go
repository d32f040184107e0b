package franz

import (
	"context"
	"errors"
	"fmt"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/errinfo"
	"github.com/spillway-streams/spillway/internal/kafkaerr"
	"github.com/spillway-streams/spillway/internal/port"
)

// explain gives a client's error its class and cause. doing says what was being done.
func (c *client) explain(err error, doing string) error {
	if err == nil || handlers.ClassOf(err) != handlers.ClassUnknown || errors.Is(err, port.ErrStale) {
		return err // It has been explained.
	}
	if dial := c.lastDial.Load(); dial != nil && errors.Is(err, context.DeadlineExceeded) {
		err = *dial
	}
	if errors.Is(err, errTokenRefused) {
		return handlers.Fatal(errinfo.Plain(fmt.Errorf("%s: %w: %w", doing, handlers.ErrUnauthorized, err)))
	}
	return kafkaerr.Explain(err, doing, c.cfg.Brokers)
}
