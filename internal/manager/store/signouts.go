package store

import (
	"context"
	"time"
)

// SignOuts remembers the sessions that have been ended, so that no replica takes their cookies again.
type SignOuts struct{ store *Store }

// SignOuts returns the store's ended sessions.
func (s *Store) SignOuts() SignOuts { return SignOuts{s} }

// Add ends a session that would have lasted until expiry.
func (o SignOuts) Add(ctx context.Context, session string, expiry time.Time) error {
	return o.store.write(ctx, func(tx *txn) error {
		// Another replica's clock may be behind this one's.
		if err := tx.exec(ctx, `DELETE FROM sign_outs WHERE expires_at < ?`, tx.now-24*hour); err != nil {
			return err
		}
		return tx.exec(ctx, `INSERT INTO sign_outs VALUES (?, ?) ON CONFLICT DO NOTHING`, session, expiry.UnixMilli())
	})
}

// Has reports whether a session has been ended.
func (o SignOuts) Has(ctx context.Context, id string) (ended bool, err error) {
	db := session{o.store.urgent, o.store.read.postgres}
	err = db.one(ctx, raw(`SELECT EXISTS (SELECT 1 FROM sign_outs WHERE session = ?)`, id), &ended)
	return ended, err
}
