package store

import (
	"errors"
	"maps"
	"math"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway-streams/spillway/internal/manager/letter"
)

// Filter chooses letters. A letter must match every field that is set, and any one value of a list;
// of traits, it must match each name. The same names serve in addresses, JSON and YAML.
type Filter struct {
	State        []string `json:"state,omitempty" query:"state,explode" doc:"new, scheduled, resent, failed_again, dismissed or handled_elsewhere."`
	Workflow     []string `json:"workflow,omitempty" query:"workflow,explode"`
	Topic        []string `json:"topic,omitempty" query:"topic,explode" doc:"The origin's topic."`
	Partition    []string `json:"partition,omitempty" query:"partition,explode" doc:"The origin's partition."`
	Offset       []string `json:"offset,omitempty" query:"offset,explode" doc:"The origin's offset."`
	Group        []string `json:"group,omitempty" query:"group,explode"`
	Stage        []string `json:"stage,omitempty" query:"stage,explode"`
	ErrorType    []string `json:"error_type,omitempty" query:"error_type,explode"`
	Fingerprint  []string `json:"fingerprint,omitempty" query:"fingerprint,explode"`
	MessageType  []string `json:"message_type,omitempty" query:"message_type,explode"`
	Format       []string `json:"format,omitempty" query:"format,explode"`
	Trait        []string `json:"trait,omitempty" query:"trait,explode" doc:"name=value."`
	ID           []string `json:"id,omitempty" query:"id,explode"`
	Job          []string `json:"job,omitempty" query:"job,explode" doc:"A job that took the letter."`
	Since        string   `json:"since,omitempty" query:"since" doc:"Failed at or after: RFC 3339, a date in UTC, or an age such as 90m or 7d."`
	Until        string   `json:"until,omitempty" query:"until" doc:"Failed before; written like since."`
	ArrivedSince string   `json:"arrived_since,omitempty" query:"arrived_since" doc:"Reached the manager at or after; written like since."`
	ArrivedUntil string   `json:"arrived_until,omitempty" query:"arrived_until" doc:"Reached the manager before; written like since."`
	Key          string   `json:"key,omitempty" query:"key" doc:"The whole key, exactly."`
	Error        string   `json:"error,omitempty" query:"error" doc:"Text in the error."`
	Search       string   `json:"q,omitempty" query:"q" doc:"Text in the error, the key or the value, or in an edit."`
}

// The limits of a filter.
const (
	maxValues = 5000
	maxText   = 1000
)

// fields returns a *string or a *[]string for each name.
func (f *Filter) fields() map[string]any {
	value := reflect.ValueOf(f).Elem()
	fields := map[string]any{}
	for i := range value.NumField() {
		name, _, _ := strings.Cut(value.Type().Field(i).Tag.Get("query"), ",")
		fields[name] = value.Field(i).Addr().Interface()
	}
	return fields
}

// ParseFilter reads a filter by its fields' names. An unknown name is an error, since leaving it out
// would choose more letters than were meant.
func ParseFilter(values url.Values) (Filter, error) {
	var f Filter
	fields := f.fields()
	for name, list := range values {
		switch field := fields[name].(type) {
		case *[]string:
			*field = slices.Clone(list)
		case *string:
			if len(list) != 1 {
				return f, Errorf(ErrInvalid, "%s takes one value", name)
			}
			*field = list[0]
		default:
			return f, Errorf(ErrInvalid, "a filter has no field %q; use %s", name, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
	}
	return f, f.Check()
}

// Values returns the filter as ParseFilter reads it.
func (f Filter) Values() url.Values {
	values := url.Values{}
	for name, field := range f.fields() {
		if list, ok := field.(*[]string); ok && len(*list) > 0 {
			values[name] = slices.Clone(*list)
		} else if text, ok := field.(*string); ok && *text != "" {
			values.Set(name, *text)
		}
	}
	return values
}

// String describes the filter in one line.
func (f Filter) String() string {
	values := f.Values()
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		list := values[name]
		if len(list) > 5 {
			list = append(list[:4], strconv.Itoa(len(list)-4)+" more")
		}
		parts = append(parts, name+": "+strings.Join(list, " or "))
	}
	if len(parts) == 0 {
		return "all letters"
	}
	return strings.Join(parts, ", ")
}

// Check says what is wrong with the filter.
func (f Filter) Check() error {
	_, err := session{}.compile(f, time.Now())
	return err
}

func (f Filter) checkSize() error {
	count := 0
	for name, list := range f.Values() {
		count += len(list)
		for _, text := range list {
			if len(text) > maxText || letter.Clean(text) != text {
				return Errorf(ErrInvalid, "%s must be text of at most %d bytes, without NUL", name, maxText)
			}
		}
	}
	if count > maxValues || len(f.Trait) > 100 {
		return Errorf(ErrInvalid, "a filter can hold at most %d values, and 100 traits", maxValues)
	}
	return nil
}

// ParseAge reads a Go duration, or a number of days such as 7d. It is never negative.
func ParseAge(text string) (time.Duration, error) {
	unit := time.Duration(1)
	if days, ok := strings.CutSuffix(text, "d"); ok && strings.Trim(days, "0123456789.") == "" {
		text, unit = days+"h", 24
	}
	age, err := time.ParseDuration(text)
	if err != nil || age < 0 || age > math.MaxInt64/unit {
		return 0, errors.New("write a length of time with its unit, such as 30s, 15m, 12h or 7d")
	}
	return age * unit, nil
}

func parseTime(name, text string, now time.Time) (int64, error) {
	if age, err := ParseAge(text); err == nil {
		return now.Add(-age).UnixMilli(), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return at.UnixMilli(), nil
		}
	}
	return 0, Errorf(ErrInvalid, "%s is %q; write a time such as 2026-03-01T12:00:00Z, a date, or an age such as 90m or 7d", name, text)
}
