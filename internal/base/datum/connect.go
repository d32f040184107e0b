package datum

import (
	"strconv"
	"time"
)

const day = 24 * time.Hour

// connectTypes has the logical types of Kafka Connect and Debezium, by their schemas' names. Each is
// written as the kind in the key. Those left out, such as ZonedTime, Year and Json, mean what they are written as.
var connectTypes = map[struct {
	name    string
	written Kind
}]Type{
	{"org.apache.kafka.connect.data.Date", Long}:      {Kind: Date, Form: Count, Unit: day},
	{"org.apache.kafka.connect.data.Time", Long}:      {Kind: Time, Form: Count, Unit: time.Millisecond},
	{"org.apache.kafka.connect.data.Timestamp", Long}: {Kind: TimestampTz, Form: Count, Unit: time.Millisecond},
	{"io.debezium.time.Date", Long}:                   {Kind: Date, Form: Count, Unit: day},
	{"io.debezium.time.Time", Long}:                   {Kind: Time, Form: Count, Unit: time.Millisecond},
	{"io.debezium.time.MicroTime", Long}:              {Kind: Time, Form: Count, Unit: time.Microsecond},
	{"io.debezium.time.NanoTime", Long}:               {Kind: Time, Form: Count, Unit: time.Nanosecond},
	{"io.debezium.time.Timestamp", Long}:              {Kind: Timestamp, Form: Count, Unit: time.Millisecond},
	{"io.debezium.time.MicroTimestamp", Long}:         {Kind: Timestamp, Form: Count, Unit: time.Microsecond},
	{"io.debezium.time.NanoTimestamp", Long}:          {Kind: Timestamp, Form: Count, Unit: time.Nanosecond},
	{"io.debezium.time.ZonedTimestamp", String}:       {Kind: TimestampTz},
	{"io.debezium.time.IsoDate", String}:              {Kind: Date, Form: Zulu},
	{"io.debezium.time.IsoTime", String}:              {Kind: Time, Form: Zulu},
	{"io.debezium.time.IsoTimestamp", String}:         {Kind: Timestamp},
	{"io.debezium.data.Uuid", String}:                 {Kind: UUID},
	{VariableScaleDecimal, Struct}:                    AnyScale(UnscaledParts),
}

// The names of the decimal types.
const (
	ConnectDecimal       = "org.apache.kafka.connect.data.Decimal"
	VariableScaleDecimal = "io.debezium.data.VariableScaleDecimal"
)

// Connect gives t, which says how a value is written, the meaning of the Connect schema that has
// a name and parameters. It leaves t alone if the name is no logical type for such a value.
func (t *Type) Connect(name string, parameters map[string]any) {
	meant, found := connectTypes[struct {
		name    string
		written Kind
	}{name, t.Kind}]
	if name == ConnectDecimal && t.Kind == Binary {
		meant = Type{Kind: Decimal, Form: Unscaled, Precision: 38}
		meant.Scale, found = Parameter(parameters, "scale")
		if precision, given := Parameter(parameters, "connect.decimal.precision"); given {
			meant.Precision = precision
		}
	}
	if found {
		meant.Fields, meant.Label = t.Fields, t.Label
		*t = meant
	}
}

// Parameter returns a parameter of a Connect schema as an integer. Connect writes each as text.
func Parameter(parameters map[string]any, key string) (int, bool) {
	text, _ := parameters[key].(string)
	value, err := strconv.ParseInt(text, 10, 32)
	return int(value), err == nil
}
