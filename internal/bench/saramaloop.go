package main

import (
	"context"
	"errors"

	"github.com/spillway-streams/spillway/processor"
)

func saramaClient() *processor.Client { return nil }

func (c *contestant) saramaLoop(context.Context) error { return errors.ErrUnsupported }
