package icebergtable

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/apache/iceberg-go"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/batch"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
	tables "github.com/spillway-streams/spillway/internal/iceberg"
	"github.com/spillway-streams/spillway/internal/iceberg/rows"
)

const (
	// sequenceKey is the property that holds the highest value of the column sequence.
	sequenceKey = "spillway.letters.v1.sequence"
	// leap is the room left to rivals after they have taken a batch's numbers, so that its files
	// are written at most twice however many small commits get ahead of it.
	leap = 1 << 20
)

type writer struct {
	*sink
	group string
	table *tables.Table
}

func (w *writer) custom() bool { return w.config.Row != nil }

func (w *writer) version() string {
	if w.custom() {
		return customVersion
	}
	return schemaVersion
}

// prepare loads or creates the table, and checks it.
func (w *writer) prepare(ctx context.Context) error {
	err := w.table.Load(ctx)
	if layout := w.layout(); errors.Is(err, ErrUnknownTable) && layout.Schema != nil {
		layout.Properties[tables.LettersKey] = w.version()
		err = w.table.Create(ctx, layout, w.group, true)
	} else if errors.Is(err, ErrUnknownTable) {
		return tables.Misconfigured(fmt.Errorf("%w; create it, or give icebergtable its Schema", err))
	}
	if handlers.ClassOf(err) == handlers.ClassBadRecord {
		return handlers.Fatal(err)
	} else if err != nil {
		return err
	}
	return w.check()
}

func (w *writer) check() error {
	err := w.table.Check()
	if err == nil && !w.custom() {
		err = checkSchema(w.table.Current)
	} else if err == nil {
		if id, _ := w.table.Current.Schema().FindFieldByName(customID); id.Type != iceberg.PrimitiveTypes.String {
			err = fmt.Errorf("it needs a string column %s, by which repeats are left out", customID)
		}
	}
	if err != nil {
		return tables.Misconfigured(fmt.Errorf("dead-letter table %s: %w", w.table.Name, err))
	}
	return nil
}

func (w *writer) Close() error { return nil }

func (w *writer) Write(ctx context.Context, letters []handlers.Letter) error {
	if err := ctx.Err(); err != nil || len(letters) == 0 {
		return err
	}
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	d := delivery{writer: w, letters: letters}
	plan := func() (tables.Addition, error) { return d.plan(ctx) }
	err := w.table.Append(ctx, plan)
	if errors.Is(err, ErrUnknownTable) && w.layout().Schema != nil { // Someone dropped it.
		if err = w.prepare(ctx); err == nil {
			err = w.table.Append(ctx, plan)
		}
	}
	if err != nil {
		return err
	}
	if refused := d.refused.Unwrap(); len(refused) > 0 && w.custom() && w.table.Logger != nil {
		w.table.Logger.WarnContext(ctx, "letters do not fit their table, and go to its fallback",
			"table", w.table.Name, "letters", len(refused), "error", errinfo.SafeText(refused[0]))
	}
	return batch.Join(d.refused)
}

// delivery is the state of one Write.
type delivery struct {
	*writer
	letters []handlers.Letter
	// refused has an entry for each letter, as of the last plan.
	refused handlers.BatchError
	// first is the sequence number of the first row, once chosen.
	first int64
}

// plan returns the letters that the table, as it now stands, does not hold.
func (d *delivery) plan(ctx context.Context) (tables.Addition, error) {
	if err := d.check(); err != nil {
		return tables.Addition{}, err
	}
	stored := d.table.Current.Properties()
	held, err := d.held(ctx, stored, d.letters)
	if err != nil {
		return tables.Addition{}, tables.Trouble("looking for repeated letters", err)
	}
	last, err := lastSequence(stored)
	switch {
	case err != nil:
		return tables.Addition{}, err
	case d.first == 0:
		d.first = last + 1
	case d.first <= last:
		d.first = last + leap
	}

	added := tables.Addition{Properties: iceberg.Properties{tables.LettersKey: d.version()}}
	d.refused = make(handlers.BatchError, len(d.letters))
	doc, highest := rows.Document{Trusted: !d.custom()}, marks{}
	for i := range d.letters {
		letter := &d.letters[i]
		if held[letter.ID] {
			continue
		}
		row, err := d.encode(&doc, letter, d.first+int64(len(added.Rows)))
		if err != nil {
			d.refused[i] = tables.Refusal(tables.ErrConversion, d.table.Name, err)
			continue
		}
		held[letter.ID] = true
		added.Rows = append(added.Rows, row)
		highest.raise(letter)
	}
	highest.save(stored, added.Properties)
	if !d.custom() {
		added.Properties[sequenceKey] = strconv.FormatInt(d.first+int64(len(added.Rows))-1, 10)
	}
	return added, nil
}

func lastSequence(properties iceberg.Properties) (int64, error) {
	last, err := strconv.ParseInt(properties.Get(sequenceKey, "0"), 10, 63)
	if err != nil || last < 0 {
		return 0, tables.Misconfigured(fmt.Errorf("the table's property %s is damaged; set it to the highest value of the column sequence", sequenceKey))
	}
	return last, nil
}

func (d *delivery) encode(doc *rows.Document, letter *handlers.Letter, sequence int64) (_ rows.Row, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("%w: %v", handlers.ErrPanic, value)
		}
	}()
	if letter.ID == "" {
		return rows.Row{}, errors.New("the letter has no id")
	}
	var value any
	if !d.custom() {
		value = rowOf(letter, sequence)
	} else if value, err = d.config.Row(*letter); err != nil {
		return rows.Row{}, fmt.Errorf("its Row function: %w", errinfo.Sound(err))
	}
	if err := doc.Load(value); err != nil {
		return rows.Row{}, err
	}
	if d.custom() {
		doc.SetText(customID, letter.ID)
	}
	return d.table.Schema.Encode(doc, nil)
}
