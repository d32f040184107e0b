package iceberg

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"github.com/spillway-streams/spillway/internal/iceberg/rows"
)

// maxAttempts is how often a commit may lose to rivals before the table counts as unavailable.
const maxAttempts = 30

// tokenKey is the snapshot summary entry that tells one call's commits from a rival's.
const tokenKey = "spillway.commit-id"

// Addition is what one commit adds to a table.
type Addition struct {
	// Rows are encoded under the table's Schema, or an earlier one of its Generation.
	Rows       []rows.Row
	Properties iceberg.Properties
}

// Append commits what plan returns, provided that nobody has added a snapshot since plan looked at
// t.Current. After any failure it reloads the table and asks again, so plan must leave out the rows
// that are there already: a commit can succeed and still return an error. No rows means no snapshot.
func (t *Table) Append(ctx context.Context, plan func() (Addition, error)) error {
	a := appender{Table: t, token: uuid.NewString()}
	var failed error
	for attempt := 0; ; attempt++ {
		if err := t.reload(ctx); err != nil {
			return err
		}
		a.review()
		addition, err := plan()
		if err == nil && len(addition.Rows) > 0 && attempt > 0 && (attempt >= maxAttempts || !t.lostRace(failed, a.tried)) {
			err = failedCommit(failed)
		}
		if err != nil || len(addition.Rows) == 0 {
			a.dropData()
			return err
		}
		if err := a.write(ctx, addition.Rows); err != nil {
			return t.failedWrite(err)
		}
		failed = a.commit(ctx, addition.Properties)
		if failed == nil {
			t.expire(ctx)
			return nil
		}
		pause(ctx, attempt)
	}
}

// lostRace reports whether a commit on the metadata file tried failed because of a rival.
// Many conflicts match no sentinel, so a table that has moved counts too.
func (t *Table) lostRace(failed error, tried string) bool {
	return errors.Is(failed, table.ErrCommitFailed) || t.Current.MetadataLocation() != tried
}

// pause keeps rivals from colliding in step. The first retry is at once.
func pause(ctx context.Context, attempt int) {
	if attempt == 0 {
		return
	}
	timer := time.NewTimer(rand.N(10 * time.Millisecond << min(attempt, 6)))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
}

// appender is the state of one Append.
type appender struct {
	*Table
	token string

	// files hold rows under the partition spec specID. Data has created them.
	rows   []rows.Row
	specID int
	files  []iceberg.DataFile
	data   *trackedFS
	// offered is set once a commit that names files may have reached, or may yet reach, the table.
	offered bool

	// The last commit built on the metadata file tried and the snapshot parent, and created manifests.
	tried     string
	parent    *table.Snapshot
	manifests *trackedFS
}

func (a *appender) write(ctx context.Context, wanted []rows.Row) error {
	specID := a.Current.Metadata().DefaultPartitionSpec()
	if specID == a.specID && slices.EqualFunc(a.rows, wanted, func(a, b rows.Row) bool { return bytes.Equal(a.Data, b.Data) }) {
		return nil
	}
	a.dropData()
	data, err := track(ctx, a.Current)
	if err != nil {
		return err
	}
	a.rows, a.specID, a.data, a.offered = wanted, specID, data, false
	if a.files, err = a.writeFiles(ctx, data, wanted); err != nil {
		a.dropData()
	}
	return err
}

func (a *appender) dropData() {
	if a.data != nil && !a.offered {
		a.data.removeAll()
	}
	a.data, a.rows = nil, nil
}

func (a *appender) commit(ctx context.Context, properties iceberg.Properties) error {
	a.tried, a.parent, a.manifests = a.Current.MetadataLocation(), a.Current.CurrentSnapshot(), a.data.fork()
	txn := a.through(mending(a.manifests, a.Current.Metadata()), withAvroNames(a.Current.Metadata())).NewTransaction()
	// The assertion stops the library's own retry from replaying the commit on a rival's snapshot.
	err := errors.Join(txn.AssertRefSnapshotID(table.MainBranch), txn.SetProperties(properties), txn.SetProperties(upgradeUpkeep(a.Current.Properties())))
	summary := iceberg.Properties{tokenKey: a.token}
	if err == nil && a.Current.Metadata().Version() >= 3 {
		// AddDataFiles wants row ids chosen beforehand. This is an append too, which lets them be inherited.
		err = txn.NewRowDelta(summary).AddRows(a.files...).Commit(ctx)
	} else if err == nil {
		err = txn.AddDataFiles(ctx, a.files, summary, table.WithoutDuplicateCheck(), table.WithoutAutoNameMapping())
	}
	if err != nil {
		a.manifests.removeAll()
		a.manifests = nil
		return err
	}
	call, cancel := forCall(ctx)
	defer cancel()
	committed, err := txn.Commit(call)
	if err == nil {
		a.adopt(table.New(a.identifier(), committed.Metadata(), committed.MetadataLocation(), a.Current.FS, a.Catalog))
	}
	return err
}

// review settles the last failed commit. It can never apply only if a rival's snapshot has taken its
// place; in every other case its files stay.
func (a *appender) review() {
	if a.manifests == nil {
		return
	}
	ours, displaced := false, false
	for _, snapshot := range a.Current.Metadata().Snapshots() {
		ours = ours || snapshot.Summary != nil && snapshot.Summary.Properties[tokenKey] == a.token
	}
	for snapshot := a.Current.CurrentSnapshot(); snapshot != nil; {
		parent := snapshot.ParentSnapshotID
		if parent == nil {
			displaced = a.parent == nil && snapshot.SequenceNumber == 1
			break
		}
		displaced = a.parent != nil && *parent == a.parent.SnapshotID
		if displaced {
			break
		}
		snapshot = a.Current.SnapshotByID(*parent)
	}
	if displaced && !ours {
		a.manifests.removeAll()
	} else {
		a.offered = true
	}
	a.manifests = nil
}
