// Package lookups tests views whose pages read their sources, and the builds that such pages give way to.
//
// Most tests run in three forms: as compiled by default, with every side stored, and under
// trellis.force_incremental. A build would wipe out a fault, so they also check that none has run.
package lookups
