package property

import "strings"

// class is a family of types whose values can be compared and can share a column of a UNION.
type class struct {
	// cast names a type of the class.
	cast string
	// literals fit every type of the class.
	literals []string
	// spelling, where equal values can print differently, is a format that gives them one spelling.
	spelling string
	// extremes is set if min and max accept the class.
	extremes bool
}

// values splits a list of SQL literals.
func values(text string) []string { return strings.Split(text, " | ") }

var (
	integer = &class{cast: "integer", extremes: true, literals: values("0 | 1 | 2 | 3 | 4")}
	// numeric also has sums of integers, which may be bigints.
	numeric = &class{cast: "numeric", extremes: true, spelling: "trim_scale(%s)", literals: values("0 | 1 | 2.5 | 3.00 | 10")}
	float   = &class{cast: "float8", extremes: true, spelling: "(%s + 0)", literals: values("'0' | '1.5' | '2'")}
	text    = &class{cast: "text", extremes: true, literals: values("'a' | 'b' | 'B' | '' | 'it''s'")}
	boolean = &class{cast: "boolean", literals: values("true | false")}
	money   = &class{cast: "money", extremes: true}
	// huge has bigints that overflow when added, so nothing but aggregates may compute with them.
	huge     = &class{cast: "bigint", extremes: true, literals: values("0 | 9223372036854775807")}
	interval = &class{cast: "interval", extremes: true, spelling: "justify_interval(%s)",
		literals: values("interval '1 day' | interval '90 minutes' | interval '30 days'")}
	date = &class{cast: "date", extremes: true,
		literals: values("date '2001-02-03' | date '2020-02-29' | date '2020-03-08' | date '2150-12-31'")}
	timestamp = &class{cast: "timestamp", extremes: true,
		literals: values("timestamp '2001-02-03 04:05' | timestamp '2020-03-08 02:30' | timestamp '2020-03-08 23:59:59.999999' | timestamp '2150-01-01'")}
	instant = &class{cast: "timestamptz", extremes: true,
		literals: values("timestamptz '2001-02-03 04:05+00' | timestamptz '2020-03-01 03:30+00' | timestamptz '2020-03-08 20:00+00' | timestamptz '2150-01-01 00:00+00'")}
	array    = &class{cast: "integer[]", extremes: true, literals: values("'{}' | '{1}' | '{1,2}' | '{2,2,NULL}'")}
	document = &class{cast: "jsonb", literals: values(`'{}' | 'null' | '{"a": 1}' | '{"a": 2, "b": "a"}'`)}
	// collection has what the collecting aggregates return. Its types cannot meet each other.
	collection = &class{}
)

// columnType is a kind of table column, which has the same name in every table.
type columnType struct {
	name, ddl string
	class     *class
	// loose is set if the values include equal ones that print differently.
	loose  bool
	values []string
}

// plainType is a type that the generator only compares, sorts and groups.
func plainType(name, ddl string, extremes bool, literals string) columnType {
	c := &class{cast: ddl, extremes: extremes, literals: values(literals)}
	return columnType{name: name, ddl: ddl, class: c, values: c.literals}
}

const userTypes = `⟦CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');
¦⟧⟦CREATE DOMAIN score AS integer NOT NULL CHECK (VALUE >= 0);
¦⟧⟦CREATE DOMAIN shout AS text;
¦⟧`

const longText = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 200) AS i)"

var (
	smallValues = values("1 | 2 | 3 | 4")
	floatValues = values("0 | '-0' | 0.25 | 1.5 | 1.5 | 2 | 2 | -2 | -0.75 | 8 | 3 | 1 | 'NaN' | 'Infinity' | '-Infinity'")

	idType = columnType{name: "id", ddl: "integer", class: integer, values: values("1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 | 9 | 10 | 11 | 12")}

	// linkTypes are the types of the column k, which can be joined to each other and to id.
	linkTypes = []columnType{
		{name: "k", ddl: "integer", class: integer, values: smallValues},
		{name: "k", ddl: "integer", class: integer, values: smallValues},
		{name: "k", ddl: "smallint", class: integer, values: smallValues},
		{name: "k", ddl: "bigint", class: integer, values: smallValues},
		{name: "k", ddl: "numeric", class: numeric, loose: true, values: values("1 | 1.0 | 2 | 2.00 | 3 | 4")},
	}

	labelType    = columnType{name: "label", ddl: "text", class: text, values: values("'a' | 'a' | 'b' | 'B' | '' | 'it''s' | 'ü'")}
	quantityType = columnType{name: "qty", ddl: "integer", class: integer, values: values("0 | 1 | 2 | 3 | 5 | 9 | -1 | -3")}

	// longType has values that do not compress, and that no index has room for. Two differ only at their ends.
	longType = columnType{name: "essay", ddl: "text", class: text, values: []string{"'a'", "'b'", longText, longText + " || 'z'"}}
	// checkedType is of a domain that gains a NOT VALID check, which these values pass and older ones do not.
	checkedType = columnType{name: "slogan", ddl: "shout", class: text, values: values("'B' | '' | 'NULL'")}
	// tinyType has floats whose variance is too small for a float.
	tinyType = plainType("speck", "double precision", true, "'1e-200' | '3e-200' | '-2e-200' | '0'")

	measureTypes = []columnType{
		longType, checkedType, tinyType,
		{name: "small", ddl: "smallint", class: integer, values: values("0 | 1 | 2 | -2 | 7")},
		{name: "points", ddl: "score", class: integer, values: values("0 | 1 | 2 | 6")},
		{name: "vast", ddl: "bigint", class: huge, values: values("9223372036854775807 | 9223372036854775806 | -9223372036854775807 | 1 | 0")},
		{name: "price", ddl: "numeric(8,2)", class: numeric, values: values("0 | 1 | 2.5 | 3 | 0.01 | -2.5 | 19.99 | 999999.99 | 7.1 | 10 | 'NaN'")},
		{name: "amount", ddl: "numeric", class: numeric, loose: true, values: values(
			"0 | 0.000 | 1 | 1.0 | 1.00 | 2.5 | -2.50 | 3 | 0.333333333333333333333333 | 1e20 | 10 | 7.125 | -1 | 'NaN' | 'Infinity' | '-Infinity'")},
		{name: "ratio", ddl: "double precision", class: float, loose: true, values: floatValues},
		{name: "weight", ddl: "real", class: float, loose: true, values: floatValues},
		{name: "fee", ddl: "money", class: money, values: values("0::money | 1::money | 2.50::money | (-7.25)::money")},
		{name: "term", ddl: "interval", class: interval, loose: true, values: values("'1 day' | '24 hours' | '1 mon' | '30 days' | '90 minutes' | '-1 day 3 seconds' | '0'")},
	}

	keyTypes = []columnType{
		{name: "code", ddl: "varchar(8)", class: text, values: values("'a' | 'b' | 'a ' | ''")},
		{name: "sorted", ddl: `text COLLATE "C"`, class: text, values: values("'a' | 'b' | 'B' | 'NULL'")},
		{name: "rate", ddl: "numeric", class: numeric, loose: true, values: values("1 | 1.0 | 2.5 | 2.50 | 'NaN'")},
		{name: "level", ddl: "double precision", class: float, loose: true, values: values("0 | '-0' | 1.5 | 'NaN'")},
		{name: "span", ddl: "interval", class: interval, loose: true, values: values("'1 day' | '24 hours' | '1 mon' | '30 days'")},
		{name: "live", ddl: "boolean", class: boolean, values: boolean.literals},
		{name: "due", ddl: "date", class: date, values: date.literals},
		{name: "seen", ddl: "timestamp", class: timestamp, values: timestamp.literals},
		{name: "made", ddl: "timestamptz", class: instant, values: instant.literals},
		{name: "tags", ddl: "integer[]", class: array, values: array.literals},
		{name: "attrs", ddl: "jsonb", class: document, values: document.literals},
		plainType("feeling", "mood", true, "'sad' | 'calm' | 'glad'"),
		plainType("padded", "char(3)", true, "'a' | 'b' | 'abc'"),
		plainType("opens", "time", true, "'00:00' | '12:30' | '24:00'"),
		plainType("host", "inet", true, "'127.0.0.1' | '127.0.0.0/8' | '::1'"),
		plainType("digest", "bytea", false, `'' | '\x00' | '\x00ff'`),
		plainType("token", "uuid", false,
			"'00000000-0000-0000-0000-000000000001' | '00000000-0000-0000-0000-000000000002' | 'ffffffff-0000-0000-0000-000000000000'"),
	}
)

// hazard is a column that some values make an expression fail on. Only that expression reads it.
type hazard struct {
	columnType
	bad string
	// use is a format for the integer expression that fails.
	use string
}

var hazards = []hazard{
	{columnType{name: "divisor", ddl: "integer", values: values("1 | 2 | 5")}, "0", "(10 / %s)"},
	{columnType{name: "digits", ddl: "text", values: values("'1' | '2' | '07'")}, "'x'", "%s::integer"},
	{columnType{name: "bulk", ddl: "integer", values: values("1 | 2 | 3")}, "2147483647", "(%s * 2)"},
}
