package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/topology"
)

var errNoAccount = errors.New("the payment names no account")

// book is the file in which the stream ends.
type book string

func (b book) Open(context.Context, topology.SinkEnv) (topology.SinkWriter[string, payment], error) {
	return &page{path: string(b)}, nil
}

type page struct {
	path  string
	lines []byte
}

func (p *page) Add(_ context.Context, r topology.Record[string, payment], _ topology.Position) error {
	if r.NullKey {
		return handlers.BadRecord(errNoAccount)
	}
	p.lines = fmt.Appendf(p.lines, "%s %d\n", r.Key, r.Value.Cents)
	return nil
}

func (p *page) Flush(context.Context) error {
	lines := p.lines
	p.lines = nil
	return appendTo(p.path, lines)
}

func (p *page) Close() error { return nil }

// tray is a file for the letters of unreadable records.
type tray string

func (t tray) Open(context.Context, handlers.SinkEnv) (handlers.SinkWriter, error) { return t, nil }

func (t tray) Write(_ context.Context, letters []handlers.Letter) error {
	var lines []byte
	for _, l := range letters {
		lines = fmt.Appendf(lines, "%s %q\n", l.Record.Origin(), l.Record.Value)
	}
	return appendTo(string(t), lines)
}

func (t tray) Close() error { return nil }

func appendTo(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}
