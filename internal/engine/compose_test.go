package engine

import (
	"errors"
	"testing"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/record"
)

// Stores know a repeat by its id, so a letter must keep it across an upgrade.
func TestALettersIDNeverChanges(t *testing.T) {
	for _, c := range []struct {
		group    string
		redrives int
		want     string
	}{
		{"billing.orders", 0, "c1e9f5699c38b04c6a786ea6b1251a07"}, // SHA-256 of: "billing.orders" "id-1" "orders" 3 1187 0
		{"a \"b\"\n", 2, "f0f94f47a8023053d1768fe8bd471e79"},      // SHA-256 of: "a \"b\"\n" "" "orders" 3 1187 2
	} {
		cfg := &Config{Env: handlers.SinkEnv{Group: c.group}}
		e := &work{from: &input{topicID: "id-1"}, source: record.Record{Topic: "orders", Partition: 3, Offset: 1187}, redrives: c.redrives}
		if got := newLetter(cfg, e, &handlers.Failure{Err: errors.New("no")}).ID; got != c.want {
			t.Errorf("the letter of group %q has the id %s, want %s", c.group, got, c.want)
		}
	}
}
