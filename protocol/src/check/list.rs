//! The checks. A released name never changes. The tables in `docs/checks.md` are made from this list.

use super::Group;

macro_rules! checks {
    (
        on evidence { $($evidence:ident = $evidence_name:literal;)* }
        $($title:literal { $($variant:ident = $name:literal, $fails_when:literal;)* })*
    ) => {
        /// Something that can fail. Its [name](Check::name) stays the same in every release.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Check {
            $($evidence,)*
            $($(#[doc = $fails_when] $variant,)*)*
        }

        impl Check {
            /// The verifier's checks, which it describes itself, and those on fetching its certificates.
            pub const ON_EVIDENCE: &[Self] = &[$(Self::$evidence),*];

            /// All the others.
            pub const GROUPS: &[Group] = &[$(Group { title: $title, checks: &[$((Self::$variant, $fails_when)),*] }),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$evidence => $evidence_name,)*
                    $($(Self::$variant => $name,)*)*
                }
            }

            pub(super) fn variant(self) -> &'static str {
                match self {
                    $(Self::$evidence => stringify!($evidence),)*
                    $($(Self::$variant => stringify!($variant),)*)*
                }
            }
        }
    };
}

checks! {
    on evidence {
        InputSize = "input_size";
        InputFormat = "input_format";
        PolicyFormat = "policy_format";
        ReportVersion = "report_version";
        Root = "root";
        Chain = "chain";
        CertificateValidity = "certificate_validity";
        CrlSignature = "crl_signature";
        RevokedChain = "revoked";
        Product = "product";
        CertificateTcb = "certificate_tcb";
        CertificateChip = "certificate_chip";
        ReportSignature = "report_signature";
        ReportData = "report_data";
        AttestationKey = "attestation_key";
        QuoteAlgorithm = "quote_algorithm";
        QuoteSignature = "quote_signature";
        QuoteNonce = "quote_nonce";
        PcrDigest = "pcr_digest";
        EventLog = "event_log";
        Measurement = "measurement";
        HostData = "host_data";
        IdKey = "id_key";
        AuthorKey = "author_key";
        GuestSvn = "guest_svn";
        Chip = "chip";
        Signer = "signer";
        Debug = "debug";
        MigrationAgent = "migration_agent";
        Vmpl = "vmpl";
        GuestPolicy = "guest_policy";
        PlatformInfo = "platform_info";
        TcbFloor = "tcb_floor";
        Mitigations = "mitigations";
        AliasCheck = "alias_check";
        CrlFreshness = "crl_freshness";
        PcrValue = "pcr_value";
        ForgeableChip = "forgeable_chip";
        TpmPersisted = "tpm_persisted";
        KeyService = "key_service";
        KeyLookup = "key_lookup";
    }
    "Any command" {
        Usage = "usage", "A flag, an argument or an environment variable is wrong";
        Input = "input", "A file or a call's input is missing, unreadable, malformed or too large";
        OutputFile = "output", "A file cannot be written";
        Stdout = "stdout", "The result cannot be written to standard output";
        Exists = "exists", "The command would overwrite something";
        Listen = "listen", "An address cannot be listened on";
        Runtime = "runtime", "The operating system refuses the threads or signals that the command needs";
        Cache = "cache", "The cache folder cannot be used";
        Version = "version",
            "The two ends of a link run releases that cannot talk to each other. The message says what to upgrade";
        Running = "running", "`strongroom up` already runs for this project";
        Service = "service", "`add` does not know the service";
        Mcp = "mcp", "The agent's MCP connection to the bridge fails";
        Demo = "demo", "A step of `demo` does not give what it should";
        Doctor = "doctor", "A step of `doctor --boot` fails";
        Interrupted = "interrupted", "`doctor --boot` is stopped by a signal";
        Unrecognised = "unrecognised", "Another part reports a check that this release does not know";
    }
    "Building" {
        Manifest = "manifest", "The manifest is wrong. The message gives the line";
        Lock = "lock",
            "The lock is damaged, would have to change under `--locked`, or pins other bytes than those downloaded";
        Mirror = "mirror", "The Debian mirror cannot be reached, or its answer does not verify";
        Package = "package", "A package cannot be resolved, unpacked or installed";
        PackageManager = "package_manager", "apt, pip or npm is missing or fails";
        Kernel = "kernel", "The kernel package cannot be used for a guest";
        Initrd = "initrd", "The guest's initrd cannot be compressed";
        Firmware = "firmware",
            "The guest's firmware is missing, withdrawn, not reviewed, or not the one that the manifest names";
        GuestRuntime = "runtime",
            "The guest's runtime or its schema validator is missing, or the runtime is for the other platform";
        WasmRunner = "wasm_runner", "The WebAssembly runner is missing";
        Archive = "archive",
            "An archive of a tool's files cannot be read; or one of the log cannot be written, is damaged, or is out of order";
        ArchiveDigest = "archive_digest",
            "An archive of a tool's files does not have the digest that the deployment names";
    }
    "The owner and the broker" {
        Broker = "broker", "No broker is named, or none answers";
        BrokerKey = "broker_key", "The server does not hold your broker's key, or the build does not list that key";
        BrokerKind = "broker_kind", "An emulated build or store meets a production broker, or the reverse";
        Config = "config", "`broker.toml` is wrong";
        OwnerKey = "owner_key", "The key is not that of an owner of this broker";
        OwnerScope = "owner_scope", "The owner may not act on this deployment";
        OwnerRole = "owner_role", "The owner has no role that allows this request";
        Unknown = "unknown", "The broker has no such deployment, secret, caller, tool or approval request";
        Push = "push", "A push is malformed or passes a limit";
        Policy = "policy", "A build or a workload is not pinned to what it should measure";
        Serial = "serial", "Another push came first";
        StaleBuild = "stale_build", "The manifest has changed since the build";
        StalePush = "stale_push", "The manifest allows something that was removed after the manifest's last edit";
        Rollback = "rollback", "The broker has no such earlier push, or today's secrets or policy do not cover it";
        Overlap = "overlap", "Too many earlier builds are still in their overlap";
        Revocations = "revocations", "The deployment has as many revocations as it may";
        WeakSecret = "weak_secret", "A value is too short or too plain to be masked safely";
        CallerIsOwner = "caller_is_owner", "A caller has an owner's key, and so could approve its own requests";
        Secret = "secret", "A secret cannot be read from its source, or the broker does not give it";
        Mint = "mint", "A token service cannot be reached, or gives no token for a minted secret";
        MintAddress = "mint_address", "The broker's configuration does not let it dial that token service";
        Login = "login", "`login` fails, or the secret has had no login yet";
        LoginLost = "login_lost", "The secret's refresh token is spent or withdrawn, so it needs a new login";
        Federation = "federation", "The broker is not set up to issue federated tokens";
        Settled = "settled", "The request no longer waits for approval";
        Deployment = "deployment", "The broker admits no build with the enclave's name and digest";
        Revoked = "revoked", "The owner has revoked the secret, caller, tool, enclave or deployment";
        Restored = "restored", "The store was restored, and no owner has run `resume` yet";
        Capacity = "capacity", "The broker holds as many enclaves as it may";
        Store = "store", "The broker's store is missing, unreachable, or from a newer release";
        StoreAltered = "store_altered",
            "The store was changed by something other than a broker, or went back to an earlier state";
        StorageKey = "storage_key", "No storage key opens the store";
        LogExcerpt = "log_excerpt",
            "The file is an excerpt and not a whole log, or the excerpt is not what the log holds";
        Backup = "backup", "The backup is damaged or incomplete";
    }
    "Launching and booting" {
        Qemu = "qemu", "QEMU is missing or too old";
        Swtpm = "swtpm", "swtpm is missing";
        VsockDaemon = "vsock_daemon", "vhost-device-vsock is missing";
        SnpCpu = "snp_cpu", "The processor has no SEV-SNP";
        SnpBios = "snp_bios", "SEV-SNP is off in the BIOS";
        SnpKernel = "snp_kernel", "The host's kernel cannot run SNP guests";
        SnpFirmware = "snp_firmware", "AMD's firmware does not answer";
        SnpQemu = "snp_qemu", "QEMU is missing, too old, or built without SEV-SNP";
        KvmDevice = "kvm_device", "`/dev/kvm` is missing, or this user cannot open it";
        SevDevice = "sev_device", "The same for `/dev/sev`";
        VsockDevice = "vsock_device", "The same for `/dev/vhost-vsock`";
        Emulator = "emulator", "The emulator's keys cannot be read or made";
        Platform = "platform", "A hardware build for Azure was given to a launcher";
        Mode = "mode", "The build is for another mode";
        Launch = "launch", "The enclave's process, QEMU or a daemon cannot be started";
        Launcher = "launcher", "The launcher that `call`, `mcp` or `up` started has failed";
        Kvm = "kvm", "KVM has stopped the guest with an internal error";
        Boot = "boot", "The guest does not start in time";
        Guest = "guest", "QEMU or a daemon has ended, QEMU has paused the guest, or a task in the guest has failed";
        Vsock = "vsock", "There is no vsock between the guest and its launcher";
        Cmdline = "cmdline", "The guest's command line lacks a setting or repeats one";
        Init = "init", "The guest cannot set up its file systems, drivers or network";
        Acpi = "acpi", "The guest's kernel has started its ACPI interpreter, which would run the host's code";
        HostLink = "host", "The guest cannot get its files from the launcher";
        DeploymentDigest = "deployment_digest",
            "The launcher serves another deployment than the measured command line names";
        Upstream = "upstream", "The gateway cannot be set up for an upstream";
        Snp = "snp", "The guest cannot get a report from the security processor";
        Tpm = "tpm", "The guest's TPM is missing or fails";
        Evidence = "evidence", "The security processor, the TPM or the emulator does not answer";
        Enclave = "enclave", "The enclave has ended or gone silent";
        ReceiptsLost = "receipts_lost", "The enclave stopped before a broker had stored all its receipts";
    }
    "Calls" {
        Connection = "connection", "No enclave answers, or the connection to it breaks";
        Caller = "caller", "The key is not that of a caller of this deployment";
        Bearer = "bearer", "The caller's token is missing, malformed, wrongly signed, or for another enclave or audience";
        BearerExpired = "bearer_expired", "The caller's token has expired, or is not valid yet";
        Claims = "claims", "The person's token lacks the claims that `[callers]` asks for";
        Issuer = "issuer", "The issuer's keys cannot be fetched, or signing in there fails";
        CallerSecret = "caller_secret", "The caller has no value for a `per_caller` secret, or cannot set one";
        Tool = "tool", "There is no such tool, or this caller may not use it";
        CallerConnections = "connections", "The caller has too many connections open";
        Concurrency = "concurrency", "The caller has as many calls running as its `concurrency` allows";
        Rate = "rate", "The caller has passed its `rate`";
        InputBudget = "input_budget", "The inputs of running calls take all the memory that they may";
        ReceiptsPending = "receipts_pending", "Too many receipts wait for a broker to store them";
        Lease = "lease", "The enclave has no lease, or the lease has ended";
        LeaseSpent = "lease_spent", "The lease allows no more calls or requests until it is renewed";
        Stopping = "stopping", "The enclave is stopping";
        Cancelled = "cancelled", "The caller cancelled the call";
        Schema = "schema", "The process that checks schemas cannot be started";
        InputSchema = "input_schema", "The input does not fit the tool's schema";
        OutputSchema = "output_schema", "The output does not fit the tool's schema";
        Sandbox = "sandbox", "A sandbox cannot be made, or was killed from outside";
        Command = "command", "The program cannot be run";
        ExitStatus = "exit_status", "The tool exited with another status than 0, or was ended by a signal";
        ToolError = "tool_error", "An MCP server's tool reported an error";
        Server = "server", "An MCP server answered with an error, or broke the protocol";
        Listing = "listing", "An MCP server lists other tools or prompts than the lock pins";
        Question = "question",
            "An MCP server needs an answer that the caller cannot give, or that the manifest does not let it ask for";
        Drift = "drift", "A sandbox no longer had the settings or processes that it was made with";
        SystemCall = "system_call", "The tool made a system call that the sandbox refuses";
        TimeLimit = "time", "The tool passed `limits.time`";
        CpuLimit = "cpu", "The tool passed `limits.cpu`";
        MemoryLimit = "memory", "The tool passed `limits.memory`";
        ProcessLimit = "processes", "The tool passed `limits.processes`";
        ScratchLimit = "scratch", "The tool passed `limits.scratch`";
        OutputLimit = "output", "The tool passed `limits.output`";
    }
    "Agents and the front door" {
        Request = "request", "The request is malformed, or its body broke off";
        NotFound = "not_found", "The front door has no such path";
        RequestMethod = "request_method", "The path does not take that method";
        RequestSize = "request_size", "The request's body is too large";
        Busy = "busy", "The enclave has no room just now for another person";
        Agent = "agent", "The agent does not start or answer, or its response is not HTTP";
        AgentCapacity = "agent_capacity", "All of the agent's `sandboxes` are busy";
        AgentCalls = "agent_calls", "A request has used up its `max_calls`";
        AgentDepth = "agent_depth", "A chain of agents would pass `max_depth`";
        Labels = "labels", "A conversation that has read private and untrusted data used a stream or a database, which no approver could be shown";
        NoReceipt = "no_receipt", "The caller has no such receipt, or it is no longer kept";
    }
    "Volumes" {
        Volume = "volume", "The volume cannot be made or read, or this caller has none of that name";
        VolumePath = "volume_path", "The path leaves the volume, or names no file of the right kind";
        VolumeSize = "volume_size", "The volume is full";
        VolumeStorage = "volume_storage", "The host did not store or return a lasting volume's data";
        VolumeAltered = "volume_altered", "What the host returned is not what was stored";
        VolumeForeign = "volume_foreign", "What the host returned belongs to another caller or volume";
        VolumeRolledBack = "volume_rolled_back", "The host has an earlier version than the broker knows";
        VolumeTaken = "volume_taken", "Another enclave has taken the volume over, or its owner has deleted it";
        VolumeCommit = "volume_commit", "No broker confirmed the volume's new version in time";
    }
    "The gateway" {
        Host = "host", "The name is not the host of an upstream that the tool uses";
        Port = "port", "The upstream is granted on another port";
        Scheme = "scheme", "The upstream is granted with another scheme, or the gateway has no such scheme";
        Allow = "allow", "No rule in `allow` or `ask` matches the request";
        AmbiguousPath = "ambiguous_path", "Servers read the path in different ways";
        AmbiguousFields = "ambiguous_fields", "Servers read the query or the body in different ways, and a rule looks at it";
        BodySize = "body_size", "The gateway must read the whole body, and it is too large";
        CredentialAction = "credential_action", "The request asks AWS for credentials, and no rule names its action";
        CredentialPlace = "credential_place", "The request does not have the place that `auth` declares";
        AwsSignature = "aws_signature", "The request has no AWS signature that the gateway can make again";
        WebSocket = "websocket", "A WebSocket breaks its protocol, or passes a limit";
        PathLength = "path_length", "The path and the query are too long";
        HostHeader = "host_header", "The request names another host than the one that it came to";
        Tunnel = "tunnel", "The request is a `CONNECT`, or asks to upgrade to something other than a WebSocket";
        Trace = "trace", "The request is a `TRACE`, which would echo the credential";
        Override = "override", "A header, the query or the body names another method, path or host";
        ToolTls = "tool_tls", "The tool does not speak TLS, or does not trust the gateway's certificate";
        SandboxConnections = "connections", "The sandbox has too many connections open";
        RequestSyntax = "request_syntax", "The request is not valid HTTP";
        RequestHead = "request_head", "The request's headers are too many or too large";
        RequestBody = "request_body", "The request's body breaks off";
        RequestEncoding = "request_encoding", "The request's body cannot be searched for a method override";
        NoCall = "no_call",
            "The sandbox is serving no call and no `startup` rule allows the request, or the call ends before the answer comes";
        ApprovalDenied = "approval_denied", "The owner denied the request";
        ApprovalTimeout = "approval_timeout", "The owner did not answer in time";
        ApprovalWithdrawn = "approval_withdrawn", "A call that the request may belong to was cut short";
        ApprovalBody = "approval_body", "The body is too large to show to the owner";
        ApprovalHeader = "approval_header", "A header is not UTF-8, so the owner could not be shown it";
        ApprovalQueue = "approval_queue", "Too many of this caller's requests wait for approval";
        Record = "record", "No broker logged the write in time, so it was not sent";
        Injection = "injection", "The secret has bytes that its header or variable cannot hold";
        UpstreamUnreachable = "upstream_unreachable", "The upstream cannot be dialled";
        UpstreamTls = "upstream_tls", "TLS to the upstream fails";
        UpstreamFailed = "upstream_failed", "The connection to the upstream breaks before the answer";
        UpstreamLogin = "upstream_login", "The database refuses the login, or asks for a method that the gateway does not use";
        ResponseHead = "response_head", "The response's headers are too many or too large";
        ResponseEncoding = "response_encoding", "The response is encoded in a way that cannot be searched for secrets";
        ResponseRange = "response_range", "A partial response cannot be searched for secrets";
        ResponseSecret = "response_secret", "A secret turns up far into a compressed response";
        Startup = "startup", "The tool's first message to a database is malformed";
        User = "user", "The database login names another user than the one that is granted";
        Database = "database", "The login or a command names another database than the one that is granted";
        Replication = "replication", "The login or a command asks for replication";
        DatabaseCommand = "database_command", "The command could show or change a login, or cannot be checked";
    }
    "Tokens, receipts and the log" {
        TokenFormat = "token_format", "The enclave's token is not a Strongroom attestation result";
        TokenSignature = "token_signature", "Your broker did not sign the token";
        TokenStatus = "token_status", "The broker's verdict in the token is not `affirming`";
        TokenKey = "token_key", "The token is for another key than the connection's";
        TokenDeployment = "token_deployment", "The token is for another deployment";
        TokenDigest = "token_digest", "The token is for another build than the one that is pinned";
        TokenMode = "token_mode", "The token is for another mode";
        TokenExpired = "token_expired", "The token has expired, or is not valid yet";
        ReceiptFormat = "receipt_format", "The receipt is malformed, or from a newer release";
        ReceiptSignature = "receipt_signature", "The attested enclave did not sign the receipt";
        ReceiptTree = "receipt_tree", "A receipt's children are not the ones that it signs";
        ReceiptMode = "receipt_mode", "The receipt's mode does not agree with its evidence's root";
        ReceiptInput = "receipt_input", "The given input is not the call's";
        ReceiptOutput = "receipt_output", "The given or saved output is not the call's";
        LogFormat = "log_format", "A line is neither an entry nor a checkpoint";
        LogVersion = "log_version", "A line is from a newer release";
        LogOrder = "log_order", "Entries were removed or reordered";
        LogEdited = "log_edited", "An entry was changed";
        LogSignature = "log_signature", "Your broker did not sign a checkpoint";
        LogCut = "log_cut", "The log ends before an entry that a checkpoint signs";
        LogRewritten = "log_rewritten", "The log does not contain the entry that a saved checkpoint signs";
        LogUnsigned = "log_unsigned", "No checkpoint signs the end of the log";
    }
}
