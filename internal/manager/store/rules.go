package store

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/spillway-streams/spillway/internal/base/names"
	"github.com/spillway-streams/spillway/internal/manager/letter"
)

// SavedFilter is a filter with a name.
type SavedFilter struct {
	Name     string `json:"name"`
	Filter   Filter `json:"filter"`
	FromFile bool   `json:"from_file" doc:"It is defined in the configuration file, and can be changed only there."`
}

// RuleSpec says what a rule does.
type RuleSpec struct {
	Filter   string `json:"filter" doc:"The name of a saved filter."`
	Workflow string `json:"workflow,omitempty" doc:"If set, only this workflow's letters are taken."`
	Work
	Delay      string `json:"delay,omitempty" doc:"How long after it arrives a letter is taken, such as 5m."`
	MaxResends int    `json:"max_resends,omitempty" doc:"A record that has been resent this often is left for a person. 0 means 3."`
}

// Rule runs a saved filter by itself.
type Rule struct {
	Name string `json:"name"`
	RuleSpec
	FromFile bool   `json:"from_file" doc:"It is defined in the configuration file, and can be changed only there."`
	Paused   bool   `json:"paused"`
	Note     string `json:"note,omitempty" doc:"Why it leaves letters that match."`
	LastJob  int64  `json:"last_job,omitempty"`
}

// CheckName says why name cannot be a workflow's, a filter's, a rule's or a trait's.
func CheckName(name string) error {
	if names.CheckTopic(name) != nil {
		return Errorf(ErrInvalid, "%q cannot be a name: use 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'", name)
	}
	return nil
}

// Check says what is wrong with the rule.
func (r RuleSpec) Check() error {
	if _, err := ParseAge(r.Delay); r.Delay != "" && err != nil {
		return Errorf(ErrInvalid, "delay is %q; %v", r.Delay, err)
	}
	switch {
	case r.Action == Reopen:
		return Errorf(ErrInvalid, "a rule cannot reopen letters")
	case r.MaxResends < 0 || r.MaxResends > 1000:
		return Errorf(ErrInvalid, "max_resends must be from 1 to 1000")
	case r.Workflow != "" && CheckName(r.Workflow) != nil:
		return CheckName(r.Workflow)
	case CheckName(r.Filter) != nil:
		return Errorf(ErrInvalid, "filter must be the name of a saved filter")
	}
	return r.Work.Check()
}

// ResendLimit is MaxResends, or its default.
func (r RuleSpec) ResendLimit() int { return cmp.Or(r.MaxResends, 3) }

// String describes the rule in one line.
func (r RuleSpec) String() string {
	text := r.Action.Label() + " new letters"
	for _, part := range []struct {
		applies bool
		text    string
	}{
		{r.Workflow != "", " of " + r.Workflow},
		{true, " that match " + r.Filter},
		{r.Delay != "", ", " + r.Delay + " after they arrive"},
		{r.To != "", ", to " + r.To},
		{r.ToSource, ", to their source topic"},
		{r.Action == Resend, ", unless their record has had " + strconv.Itoa(r.ResendLimit()) + " or more resends"},
		{r.Rate > 0, ", at most " + strconv.FormatFloat(r.Rate, 'f', -1, 64) + " a second"},
	} {
		if part.applies {
			text += part.text
		}
	}
	return text
}

func (s session) filters(ctx context.Context) ([]SavedFilter, error) {
	return collect(ctx, s, raw(`SELECT name, spec, from_file FROM filters ORDER BY name`), func(f *SavedFilter) []any {
		return []any{&f.Name, asJSON(&f.Filter), &f.FromFile}
	})
}

// Filters returns the saved filters, by name.
func (s *Store) Filters(ctx context.Context) ([]SavedFilter, error) { return s.read.filters(ctx) }

func (s session) rules(ctx context.Context) ([]Rule, error) {
	const query = `SELECT name, spec, from_file, paused, note, last_job FROM rules ORDER BY name`
	rules, err := collect(ctx, s, raw(query), func(r *Rule) []any {
		return []any{&r.Name, asJSON(&r.RuleSpec), &r.FromFile, &r.Paused, &r.Note, &r.LastJob}
	})
	for i := range rules {
		if rules[i].Action == Resend {
			rules[i].MaxResends = rules[i].ResendLimit()
		}
	}
	return rules, err
}

// Rules returns the rules, by name.
func (s *Store) Rules(ctx context.Context) ([]Rule, error) { return s.read.rules(ctx) }

// definition is a row of the table filters or rules.
type definition struct {
	name, spec string
	fromFile   bool
}

func (tx *txn) definitions(ctx context.Context, noun string) (map[string]definition, error) {
	rows, err := collect(ctx, tx.session, raw(`SELECT name, spec, from_file FROM `+noun+`s`), func(d *definition) []any {
		return []any{&d.name, &d.spec, &d.fromFile}
	})
	byName := map[string]definition{}
	for _, d := range rows {
		byName[d.name] = d
	}
	return byName, err
}

// stopRuleJobs cancels the job of each rule that is chosen. change says what became of the rule.
func (tx *txn) stopRuleJobs(ctx context.Context, chosen func(Rule) bool, change string, cause Cause) error {
	rules, err := tx.rules(ctx)
	if err != nil {
		return err
	}
	for _, rule := range rules {
		if !chosen(rule) {
			continue
		}
		stopped, err := column[int64](ctx, tx.session, raw(`UPDATE jobs SET state = ?, rule_change = ? WHERE finished_at = 0 AND rule = ? AND state <> ? RETURNING id`,
			string(Cancelling), change, rule.Name, string(Cancelling)))
		if err != nil {
			return err
		}
		for _, id := range stopped {
			tx.log(0, id, cause, "job cancelled", change)
		}
	}
	return nil
}

// put stores d as a "filter" or a "rule" in place of old, or removes it if it has no spec. A job that
// was started under the old meaning stops.
func (tx *txn) put(ctx context.Context, noun string, old, d definition, cause Cause) error {
	if old.spec != d.spec {
		change := "its " + noun + map[bool]string{true: " was deleted", false: " was changed"}[d.spec == ""]
		affected := func(r Rule) bool { return noun == "rule" && r.Name == d.name || noun == "filter" && r.Filter == d.name }
		if err := tx.stopRuleJobs(ctx, affected, change, cause); err != nil {
			return err
		}
	}
	if d.spec == "" {
		tx.log(0, 0, cause, noun+" deleted", d.name)
		return tx.exec(ctx, `DELETE FROM `+noun+`s WHERE name = ?`, d.name)
	}
	tx.log(0, 0, cause, noun+" saved", d.name+" "+names.Cut(d.spec, 2000))
	return tx.insert(ctx, noun+`s (name, spec, from_file)`, [][]any{{d.name, d.spec, flag(d.fromFile)}},
		`ON CONFLICT (name) DO UPDATE SET spec = excluded.spec, from_file = excluded.from_file`)
}

// define is put for a person, who may not touch what the file defines, nor leave a rule without its filter.
func (s *Store) define(ctx context.Context, noun string, d definition, cause Cause, allowed func(*txn) error) error {
	if err := CheckName(d.name); err != nil {
		return err
	}
	return s.write(ctx, func(tx *txn) error {
		all, err := tx.definitions(ctx, noun)
		switch old, exists := all[d.name]; {
		case err != nil:
			return err
		case old.fromFile:
			return Errorf(ErrConflict, "the %s %s is defined in the configuration file; change it there", noun, d.name)
		case !exists && d.spec == "":
			return Errorf(ErrNotFound, "there is no %s %s", noun, d.name)
		case allowed != nil:
			if err := allowed(tx); err != nil {
				return err
			}
		}
		return tx.put(ctx, noun, all[d.name], d, cause)
	})
}

// SaveFilter creates or replaces a saved filter.
func (s *Store) SaveFilter(ctx context.Context, name string, f Filter, cause Cause) error {
	if err := f.Check(); err != nil {
		return err
	}
	return s.define(ctx, "filter", definition{name: name, spec: toJSON(f)}, cause, nil)
}

// DeleteFilter removes a saved filter that no rule uses.
func (s *Store) DeleteFilter(ctx context.Context, name string, cause Cause) error {
	return s.define(ctx, "filter", definition{name: name}, cause, func(tx *txn) error {
		rules, err := tx.rules(ctx)
		if at := slices.IndexFunc(rules, func(r Rule) bool { return r.Filter == name }); at >= 0 {
			return Errorf(ErrConflict, "the rule %s uses this filter", rules[at].Name)
		}
		return err
	})
}

// SaveRule creates or replaces a rule.
func (s *Store) SaveRule(ctx context.Context, name string, rule RuleSpec, cause Cause) error {
	if err := rule.Check(); err != nil {
		return err
	}
	return s.define(ctx, "rule", definition{name: name, spec: toJSON(rule)}, cause, func(tx *txn) error {
		filters, err := tx.definitions(ctx, "filter")
		if _, exists := filters[rule.Filter]; err == nil && !exists {
			return Errorf(ErrInvalid, "there is no saved filter %s", rule.Filter)
		}
		return err
	})
}

// DeleteRule removes a rule. Its job stops after what is in flight.
func (s *Store) DeleteRule(ctx context.Context, name string, cause Cause) error {
	return s.define(ctx, "rule", definition{name: name}, cause, nil)
}

// PauseRule stops a rule and its job, or lets it run again. It holds across restarts.
func (s *Store) PauseRule(ctx context.Context, name string, paused bool, cause Cause) error {
	return s.write(ctx, func(tx *txn) error {
		all, err := tx.definitions(ctx, "rule")
		if err != nil {
			return err
		}
		if _, exists := all[name]; !exists {
			return Errorf(ErrNotFound, "there is no rule %q", name)
		}
		tx.log(0, 0, cause, map[bool]string{true: "rule paused", false: "rule resumed"}[paused], name)
		if err := tx.stopRuleJobs(ctx, func(r Rule) bool { return paused && r.Name == name }, "its rule was paused", cause); err != nil {
			return err
		}
		return tx.exec(ctx, `UPDATE rules SET paused = ? WHERE name = ?`, flag(paused), name)
	})
}

// NoteRule says why a rule leaves letters that match.
func (s *Store) NoteRule(ctx context.Context, name, note string) error {
	return s.write(ctx, func(tx *txn) error {
		return tx.exec(ctx, `UPDATE rules SET note = ? WHERE name = ?`, letter.Clean(note), name)
	})
}

// SyncFile makes the filters and rules that come from the configuration file the ones given.
func (s *Store) SyncFile(ctx context.Context, filters map[string]Filter, rules map[string]RuleSpec) error {
	return s.write(ctx, func(tx *txn) error {
		if err := syncFile(ctx, tx, "filter", filters); err != nil {
			return err
		}
		return syncFile(ctx, tx, "rule", rules)
	})
}

func syncFile[T any](ctx context.Context, tx *txn, noun string, specs map[string]T) error {
	stored, err := tx.definitions(ctx, noun)
	if err != nil {
		return err
	}
	var changes []definition
	for name, spec := range specs {
		if d := (definition{name, toJSON(spec), true}); d != stored[name] {
			changes = append(changes, d)
		}
	}
	for name, old := range stored {
		if _, kept := specs[name]; old.fromFile && !kept {
			changes = append(changes, definition{name: name})
		}
	}
	for _, d := range changes {
		if err := tx.put(ctx, noun, stored[d.name], d, Cause{System, "the configuration file changed"}); err != nil {
			return err
		}
	}
	return nil
}
