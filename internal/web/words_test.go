package web_test

import (
	"testing"

	"github.com/spillway-streams/spillway/internal/web"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/record"
)

func TestNamesAreWrittenForPeople(t *testing.T) {
	for _, test := range [][2]string{
		{web.Words("dead_lettered"), "dead-lettered"},
		{web.Words("failed_again"), "failed again"},
		{web.TypeName(metrics.Other), "other types"},
		{web.TypeName(record.NoType), "no type"},
		{web.TypeName("order_placed"), "order_placed"},
		{web.ErrorName(metrics.Other), "other errors"},
		{web.ErrorName("*net.OpError"), "network or system error"},
		{web.ErrorName("*net.DNSError"), "dns error (net)"},
		{web.ErrorName("*json.SyntaxError"), "syntax error (json)"},
		{web.ErrorName("no_exchange_rate"), "no exchange rate"},
		{web.ErrorName("NOT_ENOUGH_REPLICAS"), "NOT_ENOUGH_REPLICAS"},
		{web.ErrorName("java.lang.IllegalStateException"), "IllegalStateException"},
		{web.Elide(16, "com.example.events.ÖrderPlaced"), "com.…ÖrderPlaced"},
		{web.Count(1200, "letter"), "1,200 letters"},
	} {
		if test[0] != test[1] {
			t.Errorf("got %q, want %q", test[0], test[1])
		}
	}
}
