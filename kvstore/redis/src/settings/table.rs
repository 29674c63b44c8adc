//! Every setting. The command line, `CONFIG` and docs/settings.md all come from these rows.

use super::Initial::{Fixed, Scaled};
use super::Kind::{Choice, Events, Form, Integer, Only, Size, Text};
use super::{Kind, Setting, YES_NO};

const KIB: i64 = 1 << 10;
const MIB: i64 = 1 << 20;

const COUNT: Kind = Integer(0, i32::MAX as i64);

const PORT: Kind = Integer(0, 65535);

const fn priority(name: &'static str, initial: &'static str, help: &'static str) -> Setting {
    Setting::new(name, Integer(0, 255), Fixed(initial), help)
}

const fn tls_text(name: &'static str, help: &'static str) -> Setting {
    Setting::new(name, Text, Fixed(""), help).guard()
}

macro_rules! settings {
    ($($id:ident: $row:expr;)*) => {
        /// Names a row of [`TABLE`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Id { $($id),* }

        pub static TABLE: &[Setting] = &[$($row),*];
    };
}

settings! {
    AppendFsync: Setting::new("appendfsync", Choice(&["always", "everysec", "no"]), Fixed("always"),
        "When writes reach flash. `always`: before the reply. `everysec`: once a second. `no`: at the store's next \
         commit, at `SAVE` and at shutdown. With any of them, a power cut leaves a prefix of whole commands.");
    CacheSize: Setting::new("cache-size", Size(0, |memory| memory), Fixed("0"),
        "Memory for cached pages of the volume. 0 means all that nothing else needs.");
    ReadAhead: Setting::new("read-ahead", Integer(0, 4096), Fixed("256"),
        "How many reads one client may start before it needs them: keys of a pipeline or of one command, a sixteenth \
         as many leaves in a scan, or up to 32 chunks of a large string. 0 turns that off.");
    PriorityIndex1: priority("priority-index-1", "1", "Eviction priority of the index nodes of level 1; the highest number goes first. So that nothing starves the index, \
         the nodes of every level take the lowest number of any rule or other class, if that is below their own.");
    PriorityIndex2: priority("priority-index-2", "2", "Eviction priority of the index nodes of level 2.");
    PriorityIndex3: priority("priority-index-3", "3", "Eviction priority of the index nodes of level 3.");
    PriorityIndex4: priority("priority-index-4", "4", "Eviction priority of the index nodes of level 4.");
    PriorityIndex5: priority("priority-index-5", "5", "Eviction priority of the index nodes of level 5.");
    PriorityIndex6: priority("priority-index-6", "6", "Eviction priority of the index nodes of level 6.");
    PriorityLeaf1: priority("priority-leaf-1", "101", "Eviction priority of the leaves of level 1.");
    PriorityLeaf2: priority("priority-leaf-2", "102", "Eviction priority of the leaves of level 2.");
    PriorityLeaf3: priority("priority-leaf-3", "103", "Eviction priority of the leaves of level 3.");
    PriorityLeaf4: priority("priority-leaf-4", "104", "Eviction priority of the leaves of level 4.");
    PriorityLeaf5: priority("priority-leaf-5", "105", "Eviction priority of the leaves of level 5.");
    PriorityLeaf6: priority("priority-leaf-6", "106", "Eviction priority of the leaves of level 6.");
    PriorityLongKeys: priority("priority-long-keys", "150", "Eviction priority of keys too long for a node.");
    PriorityLog: priority("priority-log", "200", "Eviction priority of the log, which holds values over 128 bytes.");
    L0Size: Setting::new("l0-size", Size(64 * KIB, |memory| memory / 4), Fixed("0"),
        "Memory for the index of recent writes, up to a quarter of the machine's. More means fewer spills and a \
         longer restart after a crash. 0 lets the store choose. Twice what goes beyond that choice comes out of the clients' budget.");
    LogDamage: Setting::new("log-damage", Choice(&["refuse", "truncate", "repair"]), Fixed("refuse"),
        "What to do on finding that acknowledged writes are missing from the log. `refuse` stops with an error and changes \
         nothing. `repair` keeps all that it can, and lists the rest. `truncate` loses every write from the damage on.").at_boot();
    ScrubRate: Setting::new("scrub-rate", Size(0, |_| 1024 * MIB), Fixed("1mb"),
        "Bytes a second that the scrub reads in search of damage. 0 leaves it to `PAVO.SCRUB START`.");
    Port: Setting::new("port", Integer(0, 65535), Fixed("6379"),
        "The TCP port on which the appliance serves Redis clients. 0 leaves only `tls-port`.").at_boot();
    ConsolePort: Setting::new("console-port", Integer(0, 65535), Fixed("8080"),
        "The TCP port of the web console. 0 turns it off.").at_boot();
    ConsoleHosts: Setting::new("console-hosts", Text, Fixed(""),
        "DNS names by which the console may be reached, separated by spaces. IP addresses and `localhost` always work.").guard();
    RequirePass: Setting::new("requirepass", Text, Fixed(""),
        "The password of the `default` user, for `AUTH` and the console. Empty means none.").secret().guard();
    ProtectedMode: Setting::new("protected-mode", YES_NO, Fixed("yes"),
        "With no `requirepass`, clients that are not on a loopback address need a random password, which Pavo \
         stores on the volume and prints on the serial line.").guard();
    TlsPort: Setting::new("tls-port", Integer(0, 65535), Fixed("0"),
        "The port for Redis clients over [TLS](tls.md). 0 means none.").at_boot();
    TlsConsole: Setting::new("tls-console", Choice(&["no", "yes", "server-only"]), Fixed("yes"),
        "Whether the console speaks HTTPS when there is a `tls-port`. With `server-only` it asks for no client certificate.")
        .at_boot();
    TlsCertFile: tls_text("tls-cert-file", "The certificate and then its chain, in PEM.");
    TlsKeyFile: tls_text("tls-key-file", "Its private key.");
    TlsKeyFilePass: tls_text("tls-key-file-pass", "The passphrase of that key, if it is encrypted.").secret();
    TlsClientCertFile: tls_text("tls-client-cert-file", "The chain to show to other servers, if not `tls-cert-file`.");
    TlsClientKeyFile: tls_text("tls-client-key-file", "Its private key.");
    TlsClientKeyFilePass: tls_text("tls-client-key-file-pass", "The passphrase of that key.").secret();
    TlsCaCertFile: tls_text("tls-ca-cert-file", "The authorities by which clients and other servers are judged.");
    TlsAuthClients: Setting::new("tls-auth-clients", Choice(&["no", "yes", "optional"]), Fixed("yes"),
        "Whether a client must show a certificate, when there is a `tls-ca-cert-file`.").guard();
    TlsReplication: Setting::new("tls-replication", YES_NO, Fixed("no"),
        "Whether a replica uses TLS to its primary, and gives it `tls-port` as its own.").guard();
    TlsCluster: Setting::new("tls-cluster", YES_NO, Fixed("no"), "Whether the cluster's bus and `MIGRATE` use TLS.").guard();
    TlsProtocols: tls_text("tls-protocols", "`TLSv1.2`, `TLSv1.3` or, if empty, both.");
    TlsCiphers: tls_text("tls-ciphers", "The [ciphers](tls.md#ciphers) of TLS 1.2, as a list of OpenSSL's. Empty means all.");
    TlsCiphersuites: tls_text("tls-ciphersuites", "The same for TLS 1.3.");
    TlsPreferServerCiphers: Setting::new("tls-prefer-server-ciphers", YES_NO, Fixed("yes"),
        "Whether Pavo's order of ciphers counts, and not the client's.");
    TlsSessionCaching: Setting::new("tls-session-caching", YES_NO, Fixed("yes"), "Whether clients may resume sessions.");
    TlsSessionCacheSize: Setting::new("tls-session-cache-size", COUNT, Fixed("20480"),
        "How many are kept, in at most a 512th of memory. 0 leaves only that limit.");
    TlsSessionCacheTimeout: Setting::new("tls-session-cache-timeout", COUNT, Fixed("300"), "For how many seconds.");
    TlsCaCertDir: Setting::new("tls-ca-cert-dir", Only("join the folder's files into one tls-ca-cert-file"), Fixed(""),
        "For tools that ask. Authorities come from one file.");
    TlsDhParamsFile: Setting::new("tls-dh-params-file", Only("keys are exchanged on elliptic curves alone"), Fixed(""),
        "For tools that ask. Keys are exchanged on elliptic curves alone.");
    MaxClients: Setting::new("maxclients", Integer(1, 1_000_000),
        Scaled(crate::limits::default_clients_max, "as many as memory has room for, up to 10000"),
        "The most connections at once. One more gets an error and is closed.");
    Timeout: Setting::new("timeout", COUNT, Fixed("0"),
        "Seconds after which an idle connection is closed. 0 means never.");
    StallTimeout: Setting::new("client-stall-timeout", COUNT, Fixed("60"),
        "Seconds after which a connection is closed if it takes none of the replies that wait for it, or sends none \
         of the rest of a large value. 0 means never.");
    ProtoMaxBulkLen: Setting::new("proto-max-bulk-len", Size(MIB, |_| 4096 * MIB), Fixed("512mb"),
        "The longest argument, and the longest string.");
    ReplicaOf: Setting::new("replicaof", Text, Fixed(""),
        "The primary's address and port, with a space between. At boot it wins over the role that `REPLICAOF` stored, and \
         `no one` makes a primary.").alias("slaveof").at_boot();
    MasterUser: Setting::new("masteruser", Text, Fixed(""), "The user as whom a replica logs in to its primary.").guard();
    MasterAuth: Setting::new("masterauth", Text, Fixed(""), "The password with which a replica logs in.").secret().guard();
    ReplicaPriority: Setting::new("replica-priority", COUNT, Fixed("100"),
        "Sentinel promotes the replica with the lowest, and never one with 0.").alias("slave-priority");
    ReplicaAnnounceIp: Setting::new("replica-announce-ip", Text, Fixed(""),
        "The address that a replica gives its primary, if not the one that it connects from.").alias("slave-announce-ip");
    ReplicaAnnouncePort: Setting::new("replica-announce-port", Integer(0, 65535), Fixed("0"),
        "The port that a replica gives its primary, if not `port`.").alias("slave-announce-port");
    ReplicaReadOnly: Setting::new("replica-read-only", Only("a replica's data is exactly its primary's"), Fixed("yes"),
        "For tools that ask. A replica takes no writes.").alias("slave-read-only");
    ReplicaMaxLag: Setting::new("replica-max-lag", Size(MIB, |_| 1 << 40), Fixed("1gb"),
        "A replica that is this many bytes behind is dropped. What it has yet to take is kept on the volume.");
    ReplBacklogSize: Setting::new("repl-backlog-size", Size(16 * KIB, |memory| memory / 8),
        Scaled(|memory| memory / 32, "a 32nd of memory"),
        "How much of the stream stays in memory for partial syncs, up to an eighth of memory.");
    ReplBacklogTtl: Setting::new("repl-backlog-ttl", COUNT, Fixed("3600"),
        "Seconds without a replica after which a primary stops keeping the stream. 0 means never.");
    ReplTimeout: Setting::new("repl-timeout", Integer(1, i32::MAX as i64), Fixed("60"),
        "Seconds after which either side gives up a link on which the other sends or takes nothing.");
    ReplPingPeriod: Setting::new("repl-ping-replica-period", Integer(1, i32::MAX as i64), Fixed("10"),
        "Seconds between a primary's signs of life.").alias("repl-ping-slave-period");
    ReplicaAcks: Setting::new("replica-acks", Integer(0, 64), Fixed("0"),
        "A write is [acknowledged and visible](scaling.md#losing-no-write) only when so many replicas have it on flash. Give \
         the replicas the same number. It makes `appendfsync` count as `always`.").guard();
    ReplicaAcksTimeout: Setting::new("replica-acks-timeout", Integer(1, i32::MAX as i64), Fixed("5000"),
        "Milliseconds for which a command waits for those replicas, before it fails with `NOREPLICAS`.");
    MinReplicasToWrite: Setting::new("min-replicas-to-write", COUNT, Fixed("0"),
        "With fewer good replicas, a primary refuses writes at once.").alias("min-slaves-to-write");
    MinReplicasMaxLag: Setting::new("min-replicas-max-lag", COUNT, Fixed("10"),
        "A replica is good if it has been heard within so many seconds. 0 turns the check off.").alias("min-slaves-max-lag");
    ClusterEnabled: Setting::new("cluster-enabled", YES_NO, Fixed("no"), "Makes this a node of [Redis Cluster](cluster.md).")
        .at_boot();
    ClusterPort: Setting::new("cluster-port", PORT, Fixed("0"), "The port of the bus. 0 means the clients' port plus 10000.")
        .at_boot();
    ClusterPeers: Setting::new("cluster-peers", Form(|text| super::networks(text).is_some(), "addresses or networks, such as 10.0.0.0/24"),
        Fixed(""), "Who may [use the bus](cluster.md#who-may-use-the-bus) in protected mode, besides known nodes.").guard();
    ClusterConfigFile: Setting::new("cluster-config-file", Text, Fixed("nodes.conf"),
        "For tools that set it. The state of the cluster is on the volume.").at_boot();
    ClusterNodeTimeout: Setting::new("cluster-node-timeout", Integer(1, i32::MAX as i64), Fixed("15000"),
        "Milliseconds without an answer after which a node is suspected.");
    ClusterRequireFullCoverage: Setting::new("cluster-require-full-coverage", YES_NO, Fixed("yes"),
        "Whether the cluster is down while any slot has no server.");
    ClusterAllowReadsWhenDown: Setting::new("cluster-allow-reads-when-down", YES_NO, Fixed("no"),
        "Whether a node serves reads of its own slots while the cluster is down.");
    ClusterAllowPubsubshardWhenDown: Setting::new("cluster-allow-pubsubshard-when-down", YES_NO, Fixed("yes"),
        "The same for shard channels.");
    ClusterReplicaValidityFactor: Setting::new("cluster-replica-validity-factor", COUNT, Fixed("10"),
        "A replica whose link has been down for so many node timeouts does not stand. 0 means no limit, as does `replica-acks`.")
        .alias("cluster-slave-validity-factor");
    ClusterReplicaNoFailover: Setting::new("cluster-replica-no-failover", YES_NO, Fixed("no"),
        "Keeps this replica from standing by itself.").alias("cluster-slave-no-failover");
    ClusterAllowReplicaMigration: Setting::new("cluster-allow-replica-migration", YES_NO, Fixed("yes"),
        "Whether a spare replica moves to a primary that has none, and a primary that loses its last slot becomes a replica.");
    ClusterMigrationBarrier: Setting::new("cluster-migration-barrier", COUNT, Fixed("1"),
        "How many replicas a primary keeps when one moves. With `replica-acks`, none moves.");
    ClusterAnnounceIp: Setting::new("cluster-announce-ip",
        Form(|text| str::from_utf8(text).is_ok_and(|text| text.parse::<core::net::IpAddr>().is_ok()), "an IP address"), Fixed(""),
        "The address that other nodes and clients are given, if not the one that they see.");
    ClusterAnnouncePort: Setting::new("cluster-announce-port", PORT, Fixed("0"), "Likewise for `port`.");
    ClusterAnnounceTlsPort: Setting::new("cluster-announce-tls-port", PORT, Fixed("0"), "Likewise for `tls-port`.");
    ClusterAnnounceBusPort: Setting::new("cluster-announce-bus-port", PORT, Fixed("0"), "Likewise for `cluster-port`.");
    ClusterAnnounceHostname: Setting::new("cluster-announce-hostname",
        Form(pavo_cluster::message::is_hostname, "a host name of up to 255 letters, digits, hyphens and dots"), Fixed(""),
        "The name that clients can be given in place of the address.");
    ClusterAnnounceHumanNodename: Setting::new("cluster-announce-human-nodename",
        Form(|text| text.len() < 256 && text.iter().all(u8::is_ascii_graphic), "one word of ASCII, of up to 255 bytes"), Fixed(""),
        "What Redis's nodes call this one in their logs.");
    ClusterPreferredEndpointType: Setting::new("cluster-preferred-endpoint-type", Choice(&["ip", "hostname", "unknown-endpoint"]),
        Fixed("ip"), "What redirections and `CLUSTER SLOTS` call a node by.");
    ClusterLinkSendbufLimit: Setting::new("cluster-link-sendbuf-limit", Size(0, |_| i64::MAX), Fixed("0"),
        "A link of the bus is closed when so much waits to be sent on it. 0 leaves only the limit of a client.");
    DumpListpackForm: Setting::new("dump-listpack-form", Choice(&["auto", "old", "new"]), Fixed("auto"),
        "How dumps hold the [few lengths](replication.md#two-forms-of-listpack) that Redis 8.8 and Valkey 9.1 changed. \
         `auto` is `new` for a replica that is Redis 8, or Valkey from 9.1 on, and otherwise `old`.");
    Compression: Setting::new("compression", Choice(&["no", "lz4"]), Fixed("lz4"),
        "How strings and elements of more than 128 bytes are stored from now on, where that saves an eighth.");
    DumpDialect: Setting::new("dump-dialect", Choice(&["redis", "valkey"]), Fixed("redis"),
        "[For whom](migrating.md#versions-of-dumps) `DUMP` and backups are written, if the data needs more than Redis 7.0 had. \
         A replica gets its own.");
    HostForward: Setting::new("host-forward", Text, Fixed(""),
        "Set by `pavo run`: the guest's address for the host's 127.0.0.1, a colon, and the port that leads to the guest there. \
         So replication can use the host's addresses.").at_boot();
    NotifyKeyspaceEvents: Setting::new("notify-keyspace-events", Events, Fixed(""),
        "Which changes to keys are published, in Redis's letters.");
    SlowlogLogSlowerThan: Setting::new("slowlog-log-slower-than", Integer(-1, i32::MAX as i64), Fixed("10000"),
        "Microseconds from which a command enters the slow log. Waits for locks and reads count, and the wait for a \
         flush does not. -1 turns it off.").alias("commandlog-execution-slower-than");
    SlowlogMaxLen: Setting::new("slowlog-max-len", Integer(0, 1024), Fixed("128"), "Entries that the slow log keeps.")
        .alias("commandlog-slow-execution-max-len");
    LargeRequestBytes: Setting::new("commandlog-request-larger-than", Integer(-1, i64::MAX), Fixed("1048576"),
        "Bytes from which a request enters `COMMANDLOG`. -1 turns that off.");
    LargeRequestMaxLen: Setting::new("commandlog-large-request-max-len", Integer(0, 1024), Fixed("128"),
        "How many of those it keeps.");
    LargeReplyBytes: Setting::new("commandlog-reply-larger-than", Integer(-1, i64::MAX), Fixed("1048576"),
        "Bytes of reply from which a command enters `COMMANDLOG`. -1 turns that off.");
    LargeReplyMaxLen: Setting::new("commandlog-large-reply-max-len", Integer(0, 1024), Fixed("128"),
        "How many of those it keeps.");
    LatencyMonitorThreshold: Setting::new("latency-monitor-threshold", COUNT, Fixed("0"),
        "Milliseconds from which a command is an event for `LATENCY`. 0 turns it off.");
    BusyReplyThreshold: Setting::new("busy-reply-threshold", COUNT, Fixed("5000"),
        "Milliseconds that a script may run before other clients get `BUSY`. 0 means for ever.").alias("lua-time-limit");
    AclLogMaxLen: Setting::new("acllog-max-len", Integer(0, 1024), Fixed("128"), "Entries that `ACL LOG` keeps.");
    AclPubsubDefault: Setting::new("acl-pubsub-default", Choice(&["resetchannels", "allchannels"]), Fixed("resetchannels"),
        "The channels that a new user may use.").guard();
    HashMaxListpackEntries: Setting::new("hash-max-listpack-entries", COUNT, Fixed("128"),
        "A hash with more fields is no longer packed into one record.").alias("hash-max-ziplist-entries");
    HashMaxListpackValue: Setting::new("hash-max-listpack-value", COUNT, Fixed("64"),
        "A hash with a longer field or value is no longer packed.").alias("hash-max-ziplist-value");
    SetMaxIntsetEntries: Setting::new("set-max-intset-entries", COUNT, Fixed("512"),
        "A set of integers with more members is no longer packed.");
    SetMaxListpackEntries: Setting::new("set-max-listpack-entries", COUNT, Fixed("128"),
        "Any other set with more members is no longer packed.");
    SetMaxListpackValue: Setting::new("set-max-listpack-value", COUNT, Fixed("64"),
        "A set with a longer member is no longer packed.");
    ZsetMaxListpackEntries: Setting::new("zset-max-listpack-entries", COUNT, Fixed("128"),
        "A sorted set with more members is no longer packed.").alias("zset-max-ziplist-entries");
    ZsetMaxListpackValue: Setting::new("zset-max-listpack-value", COUNT, Fixed("64"),
        "A sorted set with a longer member is no longer packed.").alias("zset-max-ziplist-value");
    ListMaxListpackSize: Setting::new("list-max-listpack-size", Integer(i32::MIN as i64, i32::MAX as i64), Fixed("-2"),
        "For tools that set it. Lists are laid out for flash whatever it says.").alias("list-max-ziplist-size");
    ListCompressDepth: Setting::new("list-compress-depth", COUNT, Fixed("0"),
        "For tools that set it. Lists are never compressed.");
    StreamNodeMaxEntries: Setting::new("stream-node-max-entries", COUNT, Fixed("100"),
        "The step in which `~` trims a stream.");
    StreamNodeMaxBytes: Setting::new("stream-node-max-bytes", COUNT, Fixed("4096"),
        "For tools that set it. Streams are laid out for flash whatever it says.");
    StreamIdmpDuration: Setting::new("stream-idmp-duration", Integer(1, 86_400), Fixed("100"),
        "Seconds for which a stream knows a message of `XADD IDMP` again. A stream keeps the value that its first one met.");
    StreamIdmpMaxsize: Setting::new("stream-idmp-maxsize", Integer(1, 10_000), Fixed("100"),
        "How many messages of each producer it knows again, likewise.");
    HllSparseMaxBytes: Setting::new("hll-sparse-max-bytes", COUNT, Fixed("3000"),
        "A larger HyperLogLog takes the dense form, of 12 KiB.");
    TrackingTableMaxKeys: Setting::new("tracking-table-max-keys", Integer(0, i64::MAX), Fixed("1000000"),
        "Keys that are remembered for client-side caching. Past it, some are invalidated. 0 leaves only the limit in bytes.");
    SanitizeDumpPayload: Setting::new("sanitize-dump-payload", Only("payloads are always checked in full"), Fixed("yes"),
        "For tools that ask. Every payload of `RESTORE` is checked in full.");
    AppendOnly: Setting::new("appendonly", Only("every write goes to the log; see appendfsync"), Fixed("yes"),
        "For tools that ask. Every write goes to the log.");
    Save: Setting::new("save", Only("the volume is always up to date, so there are no timed dumps"), Fixed(""),
        "For tools that ask. There are no timed dumps.");
    Databases: Setting::new("databases", Only("the number of databases is fixed"), Fixed("16"),
        "The number of databases.");
    MaxMemory: Setting::new("maxmemory", Size(0, |_| i64::MAX), Fixed("0"),
        "The most bytes that the data may take on the volume, before keys are [evicted](eviction.md) or writes refused. 0 means \
         the whole volume.");
    MaxMemoryPolicy: Setting::new("maxmemory-policy", Choice(pavo_data::db::Policy::NAMES), Fixed("noeviction"),
        "[Which keys](eviction.md) go to make room. With `noeviction`, writes are refused instead.");
}
