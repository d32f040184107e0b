package triage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/store"
)

// runRules starts a job for each rule that has letters to take. Every replica calls it; the store
// lets only one of them have a rule's job, and a letter be in only one.
func (s *Service) runRules(ctx context.Context) error {
	asOf, err := s.Store.LastChange(ctx)
	if err != nil {
		return err
	}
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
		note, err := s.runRule(ctx, rule, filters, asOf)
		if err == nil && note != rule.Note {
			err = s.Store.NoteRule(ctx, rule.Name, note)
		}
		if err != nil && !errors.Is(err, store.ErrConflict) {
			errs = append(errs, fmt.Errorf("rule %s: %w", rule.Name, err))
		}
	}
	return errors.Join(errs...)
}

// runRule is given the last change before rule and filters were read, so that the store can tell if they are out of date.
func (s *Service) runRule(ctx context.Context, rule store.Rule, filters []store.SavedFilter, asOf int64) (note string, err error) {
	spec, obstacle := s.ruleJob(rule, filters)
	if obstacle != "" {
		return obstacle, nil
	}
	preview, plan, err := s.surveyRule(ctx, rule, spec)
	if err != nil {
		return "", err
	}
	if preview.Count > 0 {
		// Refused letters stay out of the job, so the rule takes them once the obstacle is gone.
		plan.Items = slices.DeleteFunc(plan.Items, func(item store.Item) bool { return item.Failure != "" })
		plan.AsOf = asOf
		_, err = s.Store.CreateJob(ctx, spec, "rule "+rule.Name, rule.Name, plan)
		s.lookForJobs()
	}
	return preview.note(), err
}

// ruleJob returns the job that a rule would start now, or why it can start none.
func (s *Service) ruleJob(rule store.Rule, filters []store.SavedFilter) (spec store.JobSpec, obstacle string) {
	at := slices.IndexFunc(filters, func(f store.SavedFilter) bool { return f.Name == rule.Filter })
	if at < 0 {
		return spec, "there is no saved filter " + rule.Filter
	}
	spec = store.JobSpec{Work: rule.Work, Filter: s.Store.Pin(filters[at].Filter), Reason: "it matched the filter " + rule.Filter}
	if rule.Workflow != "" {
		if len(spec.Filter.Workflow) > 0 && !slices.Contains(spec.Filter.Workflow, rule.Workflow) {
			return spec, "its filter is for other workflows"
		}
		spec.Filter.Workflow = []string{rule.Workflow}
	}
	return spec, ""
}

// RulePreview is what a rule would do with the letters that are here now.
type RulePreview struct {
	Count     int              `json:"count" doc:"Letters that the rule would take at once."`
	Refused   int              `json:"refused" doc:"Letters that cannot be resent."`
	Refusals  []Refusal        `json:"refusals"`
	Targets   []Destination    `json:"targets"`
	Warnings  []string         `json:"warnings"`
	Omissions []store.Omission `json:"omissions" doc:"New letters that match, and that the rule leaves alone."`
}

// DryRunRule says what a rule would do if it were started now, and changes nothing.
func (s *Service) DryRunRule(ctx context.Context, spec store.RuleSpec) (*RulePreview, error) {
	if err := spec.Check(); err != nil {
		return nil, err
	}
	filters, err := s.Store.Filters(ctx)
	if err != nil {
		return nil, err
	}
	rule := store.Rule{RuleSpec: spec}
	job, obstacle := s.ruleJob(rule, filters)
	if obstacle != "" {
		return nil, store.Errorf(store.ErrInvalid, "%s", obstacle)
	}
	preview, _, err := s.surveyRule(ctx, rule, job)
	return preview, err
}

func (s *Service) surveyRule(ctx context.Context, rule store.Rule, spec store.JobSpec) (*RulePreview, store.Plan, error) {
	p, plan, err := s.survey(ctx, spec, &rule)
	if err != nil {
		return nil, plan, err
	}
	omissions, err := s.Store.Omissions(ctx, store.Selection{Filter: spec.Filter, States: spec.Action.From(), Rule: &rule})
	return &RulePreview{p.Count, p.Refused, p.Refusals, p.Targets, p.Warnings, omissions}, plan, err
}

// ExplainOmission says why a rule leaves letters alone.
func ExplainOmission(o store.Omission) string {
	return map[string]string{
		store.EarlierJob:  "given back by an earlier job or reopened, so a person must decide",
		store.ResendLimit: "already resent as often as the rule allows",
		store.Delay:       "too recent, and taken once the rule's delay has passed",
	}[o.Reason]
}

// note says which letters the rule leaves until somebody acts.
func (p *RulePreview) note() string {
	var parts []string
	if p.Refused > 0 {
		parts = append(parts, fmt.Sprintf("%d cannot be resent, such as letter %s: %s", p.Refused, p.Refusals[0].Example, p.Refusals[0].Reason))
	}
	for _, o := range p.Omissions {
		if o.Reason != store.Delay {
			parts = append(parts, fmt.Sprintf("%d left alone, such as letter %s: %s", o.Count, o.Example, ExplainOmission(o)))
		}
	}
	return strings.Join(parts, ". ")
}
