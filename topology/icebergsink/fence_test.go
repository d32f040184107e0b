package icebergsink_test

import (
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/iceberg/icebergtest"
	"github.com/spillway-streams/spillway/topology/icebergsink"
)

func TestReplayRepeatsNoRowAndMakesNoIdleSnapshot(t *testing.T) {
	c := icebergtest.Catalog(t)
	open(t, creating(c)).count(0, 10).flush()
	must(t, icebergtest.Compact(t.Context(), c, events))
	icebergtest.Alter(t, c, events, func(txn *table.Transaction) error { return txn.ExpireSnapshots(table.WithRetainLast(1)) })
	before := icebergtest.Load(t, c, events).MetadataLocation()
	again := open(t, creating(c))
	again.count(0, 5).flush()
	if icebergtest.Load(t, c, events).MetadataLocation() != before {
		t.Error("a batch with nothing new made a commit")
	}
	again.count(5, 15).flush()
	wantRows(t, c, events, counted(0, 15)...)
}

func TestLostReplyRepeatsNoRow(t *testing.T) {
	c := &icebergtest.Faulty{Catalog: icebergtest.Catalog(t)}
	lose := func(call func() error) error { return errors.Join(call(), io.ErrUnexpectedEOF) }
	config := creating(c)
	config.EvolveSchema = true
	f := open(t, config)
	c.Once(icebergtest.OpCreate, lose)
	f.add(`{"n":0}`)
	c.Once(icebergtest.OpCommit, lose)
	f.add(`{"m":1}`)
	c.Once(icebergtest.OpCommit, lose)
	f.flush()
	wantRows(t, c, events, `{"m":null,"n":0}`, `{"m":1,"n":null}`)
}

func TestCommitThatArrivesLateRepeatsNoRow(t *testing.T) {
	c := &icebergtest.Faulty{Catalog: icebergtest.Catalog(t)}
	var late func() error
	first := open(t, creating(c)).count(0, 5)
	c.Once(icebergtest.OpCommit, func(call func() error) error { late = call; return io.ErrUnexpectedEOF })
	wantError(t, first.Flush(t.Context()), handlers.ClassOutage, icebergsink.ErrUnavailable, "committing")

	second := open(t, creating(c)).count(0, 8)
	c.Once(icebergtest.OpCommit, func(call func() error) error { must(t, late()); return call() })
	second.flush()
	wantRows(t, c, events, counted(0, 8)...)
}

func TestRivalMovesTheFenceIntoABatch(t *testing.T) {
	for _, retries := range []string{"0", "4"} { // The library's own retry must not slip a batch past the fence.
		plain := icebergtest.Catalog(t)
		c := &icebergtest.Faulty{Catalog: plain}
		config := creating(c)
		config.Layout.Properties = map[string]string{table.CommitNumRetriesKey: retries}
		owner, zombie := open(t, config).count(0, 10), open(t, creating(plain)).count(0, 6)
		c.Once(icebergtest.OpCommit, func(call func() error) error { zombie.flush(); return call() })
		owner.flush()
		zombie.count(6, 9).flush()
		wantRows(t, c, events, counted(0, 10)...)
		if files := icebergtest.Files(t, icebergtest.Load(t, c, events), ".parquet"); files != 2 {
			t.Errorf("%d data files, want one for each commit", files)
		}
	}
}

func TestOtherPartitionsAndCompactionOnlyDelayACommit(t *testing.T) {
	plain := icebergtest.Catalog(t)
	c := &icebergtest.Faulty{Catalog: plain}
	mine, theirs := open(t, creating(c)).count(0, 5), open(t, creating(plain))
	theirs.at.Partition = 1
	rivals := []func(){
		func() { theirs.count(5, 7).flush() },
		func() { theirs.count(7, 9).flush() },
		func() { must(t, icebergtest.Compact(t.Context(), plain, events)) },
		func() {
			icebergtest.Alter(t, plain, events, func(txn *table.Transaction) error { return txn.UpdateSpec(true).AddIdentity("n").Commit() })
			theirs.count(9, 10).flush()
		},
	}
	c.Set(func(op icebergtest.Op, call func() error) error {
		if op == icebergtest.OpCommit && len(rivals) > 0 {
			rivals[0]()
			rivals = rivals[1:]
		}
		return call()
	})
	mine.flush()
	wantRows(t, c, events, counted(0, 10)...)
}

func TestEachSourceGroupAndNodeHasItsOwnFence(t *testing.T) {
	c := icebergtest.Catalog(t)
	f := open(t, creating(c))
	f.count(99, 100).flush()
	f.at.TopicID = "created again"
	f.count(5, 6)
	f.at.Topic = "app.in.redrive"
	f.count(5, 6).flush()
	other := env
	other.Group = "second"
	openSink(t, icebergsink.NewSink[any]("table", creating(c), nil), other).count(5, 6).flush()
	openSink(t, icebergsink.NewSink[any]("another node", creating(c), nil), env).count(5, 6).flush()
	wantRows(t, c, events, append(slices.Repeat(counted(5, 6), 4), counted(99, 100)...)...)
}

func TestOutputsOfOneRecordAllArrive(t *testing.T) {
	c := icebergtest.Catalog(t)
	for range 2 {
		open(t, creating(c)).count(3, 4).count(3, 4).flush()
	}
	wantRows(t, c, events, `{"n":3}`, `{"n":3}`)
}

func TestOneOfTwoTablesFailsToCommit(t *testing.T) {
	c := &icebergtest.Faulty{Catalog: icebergtest.Catalog(t)}
	config := icebergsink.Config{Catalog: c, Namespace: "lake", Tables: []string{"a", "b"}, Create: true}
	f := open(t, config).count(0, 5)
	granted := make(chan bool, 1)
	granted <- true
	c.Set(func(op icebergtest.Op, call func() error) error {
		if op != icebergtest.OpCommit {
			return call()
		}
		select {
		case <-granted:
			return call()
		default:
			return io.ErrUnexpectedEOF
		}
	})
	wantError(t, f.Flush(t.Context()), handlers.ClassOutage, icebergsink.ErrUnavailable, "")
	c.Set(nil)
	open(t, config).count(0, 7).flush()
	wantRows(t, c, "lake.a", counted(0, 7)...)
	wantRows(t, c, "lake.b", counted(0, 7)...)
}

func TestBatchIsAddedAgainIfItsTableChangedUnderIt(t *testing.T) {
	c := icebergtest.Catalog(t)
	for name, change := range map[string]func(string){
		"lake.replaced": func(name string) {
			icebergtest.Drop(t, c, name)
			icebergtest.Create(t, c, name, icebergtest.Fields(t, "n string"))
		},
		"lake.dropped": func(name string) { icebergtest.Drop(t, c, name) },
		"lake.retyped": func(name string) {
			icebergtest.Alter(t, c, name, func(txn *table.Transaction) error {
				return txn.UpdateSchema(true, true).DeleteColumn([]string{"n"}).AddColumn([]string{"m"}, iceberg.PrimitiveTypes.Bool, "", false, nil).Commit()
			})
		},
	} {
		f := open(t, icebergsink.Config{Catalog: c, Tables: []string{name}, Create: true}).count(0, 3)
		change(name)
		if err := f.Flush(t.Context()); handlers.ClassOf(err) != handlers.ClassOutage {
			t.Errorf("%s: got %v, want an outage", name, err)
		}
	}
}

func TestRenamedAndWidenedColumnsKeepWaitingRows(t *testing.T) {
	c := icebergtest.Catalog(t)
	icebergtest.Create(t, c, events, icebergtest.Fields(t, "n int"))
	f := open(t, creating(c)).count(1, 2)
	icebergtest.Alter(t, c, events, func(txn *table.Transaction) error {
		return txn.UpdateSchema(true, false).UpdateColumn([]string{"n"}, table.ColumnUpdate{
			Name: iceberg.Optional[string]{Val: "m", Valid: true}, FieldType: iceberg.Optional[iceberg.Type]{Val: iceberg.PrimitiveTypes.Int64, Valid: true},
		}).Commit()
	})
	f.flush()
	wantRows(t, c, events, `{"m":1}`)
}
