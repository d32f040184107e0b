package triage

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway-streams/spillway/internal/manager/letter"
	"github.com/spillway-streams/spillway/internal/manager/store"
)

// Preview is what a job would do.
type Preview struct {
	Count    int           `json:"count" doc:"Letters that the job would act on."`
	Skipped  int           `json:"skipped" doc:"Letters that match, but are not in a state that allows the action."`
	Refused  int           `json:"refused" doc:"Letters that cannot be resent."`
	Refusals []Refusal     `json:"refusals"`
	Targets  []Destination `json:"targets"`
	Groups   []store.Group `json:"groups" doc:"The largest causes among the letters that are not skipped."`
	Warnings []string      `json:"warnings"`
	// Confirm is the same request, held to the letters that were shown.
	Confirm store.JobSpec `json:"confirm" doc:"Post this to /jobs to act on what was previewed, and on nothing that has arrived or changed since. Only its reason and rate may be changed."`
}

// Refusal counts the letters that cannot be resent for one reason.
type Refusal struct {
	Reason  string    `json:"reason"`
	Count   int       `json:"count"`
	Example letter.ID `json:"example"`
}

// Destination counts the letters that go to one topic.
type Destination struct {
	Topic string `json:"topic"`
	Route Route  `json:"route" enum:"redrive,topic,source"`
	Count int    `json:"count"`
}

func (p *Preview) refuse(id letter.ID, reason string) {
	const maxReasons = 20
	p.Refused++
	at := slices.IndexFunc(p.Refusals, func(r Refusal) bool { return r.Reason == reason })
	switch {
	case at >= 0:
		p.Refusals[at].Count++
	case len(p.Refusals) < maxReasons:
		p.Refusals = append(p.Refusals, Refusal{reason, 1, id})
	case len(p.Refusals) == maxReasons:
		p.Refusals = append(p.Refusals, Refusal{"other reasons", 1, id})
	default:
		p.Refusals[maxReasons].Count++
	}
}

// Obstacle says why a job would do nothing.
func (p *Preview) Obstacle(action store.Action) string {
	switch {
	case p.Refused > 0:
		return fmt.Sprintf("letter %s cannot be resent: %s", p.Refusals[0].Example, p.Refusals[0].Reason)
	case p.Skipped > 0 && action == store.Reopen:
		return "no matching letter is resent, dismissed or handled elsewhere"
	case p.Skipped > 0:
		return "no matching letter is new; reopen a finished letter to act on it again"
	}
	return "no letter matches"
}

func checkSpec(spec store.JobSpec) error {
	if len(spec.Filter.Values()) == 0 && !spec.All {
		return store.Errorf(store.ErrInvalid, "the filter is empty; set all to act on every letter")
	}
	return cmp.Or(spec.Check(), spec.Filter.Check(), checkReason(spec.Reason, false))
}

func checkReason(reason string, required bool) error {
	if required && strings.TrimSpace(reason) == "" {
		return store.Errorf(store.ErrInvalid, "give a reason; it goes into each letter's history")
	}
	if len(reason) > 4000 {
		return store.Errorf(store.ErrInvalid, "a reason can have at most 4,000 bytes")
	}
	return nil
}

// DryRun says what a job would do, and changes no letter. It keeps the plan that it shows, for Start.
func (s *Service) DryRun(ctx context.Context, spec store.JobSpec) (*Preview, error) {
	preview, plan, err := s.preview(ctx, spec)
	if err != nil {
		return nil, err
	}
	preview.Confirm.DryRun, err = s.Store.DryRuns().Save(ctx, preview.Confirm, plan)
	return preview, err
}

// Estimate is DryRun for someone who will not confirm it. It stores nothing.
func (s *Service) Estimate(ctx context.Context, spec store.JobSpec) (*Preview, error) {
	preview, _, err := s.preview(ctx, spec)
	return preview, err
}

func (s *Service) preview(ctx context.Context, spec store.JobSpec) (*Preview, store.Plan, error) {
	if err := checkSpec(spec); err != nil {
		return nil, store.Plan{}, err
	}
	if spec.UpTo == nil {
		last, err := s.Store.LastID(ctx)
		spec.UpTo = &last
		if err != nil {
			return nil, store.Plan{}, err
		}
	}
	spec.Filter, spec.DryRun = s.Store.Pin(spec.Filter), ""
	preview, plan, err := s.survey(ctx, spec, nil)
	if err == nil {
		err = s.describe(ctx, spec, preview)
	}
	if err == nil && preview.Count == 0 {
		plan.Obstacle = preview.Obstacle(spec.Action)
	}
	return preview, plan, err
}

// describe fills in Skipped and Groups.
func (s *Service) describe(ctx context.Context, spec store.JobSpec, preview *Preview) error {
	summary, err := s.Store.Summarise(ctx, spec.Filter, 1000)
	if err != nil {
		return err
	}
	preview.Skipped = int(summary.Total)
	for _, state := range spec.Action.From() {
		preview.Skipped -= int(summary.States[state])
	}
	for _, g := range summary.Groups {
		g.Count = 0
		for _, state := range spec.Action.From() {
			g.Count += g.States[state]
		}
		if g.Count > 0 {
			preview.Groups = append(preview.Groups, g)
		}
	}
	slices.SortStableFunc(preview.Groups, func(a, b store.Group) int { return cmp.Compare(b.Count, a.Count) })
	preview.Groups = preview.Groups[:min(len(preview.Groups), 10)]
	return nil
}

// survey finds a job's letters in the order in which it takes them, and which of them it must refuse.
func (s *Service) survey(ctx context.Context, spec store.JobSpec, rule *store.Rule) (_ *Preview, plan store.Plan, err error) {
	if plan.AsOf, err = s.Store.LastChange(ctx); err != nil {
		return nil, plan, err
	}
	ids, err := s.Store.Select(ctx, store.Selection{Filter: spec.Filter, States: spec.Action.From(), UpTo: spec.UpTo, Rule: rule})
	if err != nil {
		return nil, plan, err
	}
	preview := &Preview{Confirm: spec, Refusals: []Refusal{}, Targets: []Destination{}, Groups: []store.Group{}, Warnings: []string{}}
	if spec.Action == store.Resend {
		plan.Items, err = s.surveyResends(ctx, spec.Work, ids, preview)
		return preview, plan, err
	}
	for _, id := range ids {
		plan.Items = append(plan.Items, store.Item{Letter: id})
	}
	preview.Count = len(ids)
	return preview, plan, nil
}

// surveyResends plans each letter's resend, and counts the results in preview.
func (s *Service) surveyResends(ctx context.Context, work store.Work, ids []letter.ID, preview *Preview) (items []store.Item, err error) {
	planner := s.newPlanner(work, nil)
	defer planner.close()
	targets := map[Destination]int{}
	err = s.Store.Visit(ctx, ids, func(letters []*store.Full) error {
		for _, l := range letters {
			item := store.Item{Letter: l.ID}
			if out, err := planner.plan(ctx, l, ""); isRefusal(err) {
				item.Failure = err.Error()
				preview.refuse(l.ID, item.Failure)
			} else if err != nil {
				return err
			} else {
				item.Topic = out.Topic
				preview.Count++
				targets[Destination{Topic: out.Topic, Route: out.route}]++
			}
			items = append(items, item)
		}
		return nil
	})
	for target, n := range targets {
		target.Count = n
		preview.Targets = append(preview.Targets, target)
	}
	slices.SortFunc(preview.Targets, func(a, b Destination) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Topic, b.Topic))
	})
	for _, target := range preview.Targets {
		if target.Route == RouteSource {
			preview.Warnings = append(preview.Warnings, target.Topic+" is the source topic: every consumer group on it will get these records again")
		}
	}
	if planner.unreachable != nil {
		preview.Warnings = append(preview.Warnings, "the topics were not checked, and the job would wait: "+planner.unreachable.Error())
	}
	return items, err
}

// Start starts a job. If spec confirms a dry run, the job takes only the letters that it showed, as they
// were then, and confirming it again gives the same job. Otherwise it takes the letters that match now.
func (s *Service) Start(ctx context.Context, spec store.JobSpec, actor string) (_ store.Job, err error) {
	if err := cmp.Or(checkSpec(spec), checkReason(spec.Reason, true)); err != nil {
		return store.Job{}, err
	}
	if spec.DryRun == "" && spec.UpTo != nil {
		if spec.DryRun, err = s.Store.DryRuns().Find(ctx, spec); err != nil {
			return store.Job{}, err
		}
	}
	var plan store.Plan
	var started int64
	if spec.DryRun != "" {
		plan, started, err = s.Store.DryRuns().Load(ctx, spec)
	} else {
		spec.Filter = s.Store.Pin(spec.Filter)
		_, plan, err = s.preview(ctx, spec)
	}
	switch {
	case err != nil:
		return store.Job{}, err
	case started != 0:
		return s.Store.Job(ctx, started)
	case plan.Obstacle != "":
		return store.Job{}, store.Errorf(store.ErrConflict, "%s", plan.Obstacle)
	}
	defer s.lookForJobs()
	return s.Store.CreateJob(ctx, spec, actor, "", plan)
}

// Cancel stops a job after what is in flight.
func (s *Service) Cancel(ctx context.Context, id int64, cause store.Cause) error {
	if err := checkReason(cause.Reason, false); err != nil {
		return err
	}
	defer s.lookForJobs()
	return s.Store.CancelJob(ctx, id, cause)
}
