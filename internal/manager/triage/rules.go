package triage

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spillway-streams/spillway/internal/manager/store"
)

// runRules starts a job for each rule that has letters to take. Every replica calls it; the store
// lets only one of them have a rule's job, and a letter be in only one.
func (s *Service) runRules(ctx context.Context) error {
	rules, err := s.Store.Rules(ctx)
	if err != nil || len(rules) == 0 {
		return err
	}
	filters, err := s.Store.Filters(ctx)
	if err != nil {
		return err
	}
	active, err := s.Store.ActiveJobs(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for _, rule := range rules {
		if rule.Paused || slices.ContainsFunc(active, func(job store.Job) bool { return job.Rule == rule.Name }) {
			continue
		}
		note, err := s.runRule(ctx, rule, filters)
		if err == nil && note != rule.Note {
			err = s.Store.NoteRule(ctx, rule.Name, note)
		}
		if err != nil && !errors.Is(err, store.ErrConflict) {
			errs = append(errs, fmt.Errorf("rule %s: %w", rule.Name, err))
		}
	}
	return errors.Join(errs...)
}

func (s *Service) runRule(ctx context.Context, rule store.Rule, filters []store.SavedFilter) (note string, err error) {
	at := slices.IndexFunc(filters, func(f store.SavedFilter) bool { return f.Name == rule.Filter })
	if at < 0 {
		return "its filter no longer exists", nil
	}
	spec := store.JobSpec{Work: rule.Work, Filter: s.Store.Pin(filters[at].Filter), Reason: "it matched the filter " + rule.Filter}
	if rule.Workflow != "" {
		if len(spec.Filter.Workflow) > 0 && !slices.Contains(spec.Filter.Workflow, rule.Workflow) {
			return "its filter is for other workflows", nil
		}
		spec.Filter.Workflow = []string{rule.Workflow}
	}
	preview, items, err := s.survey(ctx, spec, &rule)
	if err != nil {
		return "", err
	}
	if preview.Refused > 0 {
		note = fmt.Sprintf("%d cannot be resent, such as letter %s: %s", preview.Refused, preview.Refusals[0].Example, preview.Refusals[0].Reason)
	}
	if preview.Count > 0 {
		// Refused letters stay out of the job, so the rule takes them once the obstacle is gone.
		items = slices.DeleteFunc(items, func(item store.Item) bool { return item.Failure != "" })
		_, err = s.Store.CreateJob(ctx, spec, "rule "+rule.Name, rule.Name, items)
		s.lookForJobs()
	}
	return note, err
}
