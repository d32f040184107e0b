// Package peers checks Spillway's tables against other implementations: pyiceberg, Apache Iceberg's
// Java reader, and SeaweedFS as S3 and as a REST catalog. It has only tests, which take the
// integration tag, and they must never reach beyond loopback.
package peers
