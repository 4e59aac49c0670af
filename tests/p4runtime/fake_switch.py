"""A stateful P4Runtime server, which checks every write against the P4Info that it was given.

It is stricter than BMv2 in two ways. It carries out the updates of one write in reverse, as the
specification allows. And it refuses whatever would leave a packet with nowhere to go: a rule that
points to a missing group, a replica without its treatment, or the removal of either while in use.
"""

import asyncio

import grpc
from finsy.proto import gnmi, gnmi_grpc, p4r, p4r_grpc, rpc_code, rpc_status

from closcast.p4program import CPU_PORT

INSERT, MODIFY, DELETE = p4r.Update.INSERT, p4r.Update.MODIFY, p4r.Update.DELETE


class Refusal(Exception):
    pass


def require(condition, message, code=rpc_code.INVALID_ARGUMENT):
    if not condition:
        raise Refusal(code, message)


def number(data, bitwidth):
    require(data and int.from_bytes(data) < 1 << bitwidth, f"not a value of {bitwidth} bits")
    return int.from_bytes(data)


def by_id(things, wanted):
    found = [thing for thing in things if getattr(thing, "preamble", thing).id == wanted]
    require(found, f"the P4Info has no id {wanted} here")
    return found[0]


class FakeSwitch(p4r_grpc.P4RuntimeServicer):
    def __init__(self, device_id, ports=None):
        self.device_id = device_id
        self.ports = ports
        """A `FakePorts`, for a switch that speaks gNMI."""
        self.config = None
        self.entities = {}
        self.pipelines_loaded = self.updates = 0
        self.refused = []
        self.room = {}
        """Table name -> a size smaller than the P4Info says."""
        self.awake = asyncio.Event()
        """While it is clear, no read is answered."""
        self.awake.set()
        self.packets_out = asyncio.Queue()
        self.address = "127.0.0.1:0"
        self._needs = {}
        self._elections = {}

    async def start(self, credentials=None):
        self._server = grpc.aio.server()
        p4r_grpc.add_P4RuntimeServicer_to_server(self, self._server)
        if self.ports:
            gnmi_grpc.add_gNMIServicer_to_server(self.ports, self._server)
        if credentials:
            port = self._server.add_secure_port(self.address, credentials)
        else:
            port = self._server.add_insecure_port(self.address)
        self.address = f"127.0.0.1:{port}"
        await self._server.start()

    async def stop(self):
        await self._server.stop(None)

    def packet_in(self, port, frame):
        metadata = [p4r.PacketMetadata(metadata_id=1, value=port.to_bytes(2))]
        packet = p4r.PacketIn(payload=frame, metadata=metadata)
        primary = max(self._elections, key=self._elections.get)
        primary.put_nowait(p4r.StreamMessageResponse(packet=packet))

    async def Capabilities(self, request, context):
        return p4r.CapabilitiesResponse(p4runtime_api_version="1.3.0")

    async def StreamChannel(self, requests, context):
        hello = (await anext(requests)).arbitration
        if hello.device_id != self.device_id:
            await context.abort(grpc.StatusCode.NOT_FOUND, "no such device id")
        if hello.election_id.low in self._elections.values():
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Election id already exists")
        outbox = asyncio.Queue()
        self._elections[outbox] = hello.election_id.low
        self._announce_primary()
        reader = asyncio.create_task(self._read_stream(requests, outbox))
        try:
            while True:
                yield await outbox.get()
        finally:
            reader.cancel()
            del self._elections[outbox]
            self._announce_primary()

    def _announce_primary(self):
        for outbox, election in self._elections.items():
            primary = max(self._elections.values())
            update = p4r.MasterArbitrationUpdate(
                election_id=p4r.Uint128(low=primary),
                status={"code": rpc_code.OK if election == primary else rpc_code.ALREADY_EXISTS},
            )
            outbox.put_nowait(p4r.StreamMessageResponse(arbitration=update))

    async def _read_stream(self, requests, outbox):
        async for request in requests:
            if request.HasField("arbitration"):
                self._elections[outbox] = request.arbitration.election_id.low
                self._announce_primary()
            else:
                (port,) = request.packet.metadata
                self.packets_out.put_nowait((int.from_bytes(port.value), request.packet.payload))

    async def SetForwardingPipelineConfig(self, request, context):
        self.config, self.entities, self._needs = request.config, {}, {}
        self.pipelines_loaded += 1
        return p4r.SetForwardingPipelineConfigResponse()

    async def GetForwardingPipelineConfig(self, request, context):
        if self.config is None:
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, "No forwarding pipeline config"
            )
        return p4r.GetForwardingPipelineConfigResponse(config=self.config)

    async def Read(self, request, context):
        await self.awake.wait()
        for wildcard in request.entities:
            if wildcard.HasField("table_entry"):
                kind = by_id(
                    self.config.p4info.tables, wildcard.table_entry.table_id
                ).preamble.alias
            else:
                kind = wildcard.packet_replication_engine_entry.WhichOneof("type")
            yield p4r.ReadResponse(entities=[e for k, e in self.entities.items() if k[0] == kind])

    async def Write(self, request, context):
        if request.election_id.low != max(self._elections.values()):
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "not the primary")
        results = [self._try(update) for update in reversed(request.updates)]
        if any(result.canonical_code for result in results):
            status = rpc_status.Status(code=rpc_code.UNKNOWN)
            for result in reversed(results):
                status.details.add().Pack(result)
            details = [("grpc-status-details-bin", status.SerializeToString())]
            await context.abort(grpc.StatusCode.UNKNOWN, "", trailing_metadata=tuple(details))
        return p4r.WriteResponse()

    def _try(self, update):
        self.updates += 1
        try:
            self._apply(update.type, update.entity)
        except Refusal as refusal:
            code, message = refusal.args
            self.refused.append(message)
            return p4r.Error(canonical_code=code, message=message)
        return p4r.Error()

    def _apply(self, verb, entity):
        if entity.HasField("table_entry"):
            key, needs = self._check_entry(verb, entity.table_entry)
        else:
            key, needs = self._check_fanout(entity.packet_replication_engine_entry)
        if verb == INSERT:
            require(key not in self.entities, f"{key} exists", rpc_code.ALREADY_EXISTS)
        else:
            require(key in self.entities, f"{key} is not there", rpc_code.NOT_FOUND)
        if verb == DELETE:
            require(not any(key in self._needs[user] for user in self.entities), f"{key} is in use")
            del self.entities[key], self._needs[key]
        else:
            require(needs <= self.entities.keys(), f"{key} points to something missing")
            self.entities[key], self._needs[key] = entity, needs

    def _check_fanout(self, engine_entry):
        kind = engine_entry.WhichOneof("type")
        entry = getattr(engine_entry, kind)
        own_id = entry.session_id if kind == "clone_session_entry" else entry.multicast_group_id
        replicas = [(replica.egress_port, replica.instance) for replica in entry.replicas]
        require(0 < own_id < 1 << 15, "id out of range")
        require(len(set(replicas)) == len(replicas), "a replica is there twice")
        require(all(0 < port <= CPU_PORT for port, _ in replicas), "port out of range")
        return (kind, own_id), {("treatments", 0, (1, n)) for _, n in replicas if n}

    def _check_entry(self, verb, entry):
        table = by_id(self.config.p4info.tables, entry.table_id)
        name = table.preamble.alias
        fields = sorted(self._check_field(table, field) for field in entry.match)
        given = {field[0] for field in fields}
        exact = {field.id for field in table.match_fields if field.match_type == field.EXACT}
        require(len(given) == len(fields) and exact <= given, "a field is missing or doubled")
        ordered = len(exact) < len(table.match_fields)
        require(entry.priority > 0 if ordered else entry.priority == 0, "wrong priority")
        if verb == INSERT:
            held = sum(key[0] == name for key in self.entities)
            size = self.room.get(name, table.size)
            require(held < size, f"{name} is full", rpc_code.RESOURCE_EXHAUSTED)
        needs = set() if verb == DELETE else self._check_action(table, entry.action.action)
        return (name, entry.priority, *fields), needs

    def _check_field(self, table, field):
        declared = by_id(table.match_fields, field.field_id)
        kind = field.WhichOneof("field_match_type")
        require(kind == declared.MatchType.Name(declared.match_type).lower(), "wrong kind of match")
        if kind == "exact":
            return field.field_id, number(field.exact.value, declared.bitwidth)
        value, mask = (
            number(x, declared.bitwidth) for x in (field.ternary.value, field.ternary.mask)
        )
        require(mask and not value & ~mask, "an empty mask, or a value outside its mask")
        return field.field_id, value, mask

    def _check_action(self, table, action):
        by_id(table.action_refs, action.action_id)
        declared = by_id(self.config.p4info.actions, action.action_id).params
        given = sorted(parameter.param_id for parameter in action.params)
        require(given == [parameter.id for parameter in declared], "wrong parameters")
        values = {}
        for parameter in action.params:
            known = by_id(declared, parameter.param_id)
            values[known.name] = number(parameter.value, known.bitwidth)
        pointers = {"group": "multicast_group_entry", "session": "clone_session_entry"}
        return {(kind, values[name]) for name, kind in pointers.items() if values.get(name)}


class FakePorts(gnmi_grpc.gNMIServicer):
    """The OpenConfig interfaces `eth1`, `eth2`, ... Each has the same counters."""

    def __init__(self, count, counters):
        self._numbers = range(1, count + 1)
        self._counters = counters
        self._changes = asyncio.Queue()

    def set_status(self, port, status):
        self._changes.put_nowait(_update(port, "oper-status", string_val=status))

    async def Get(self, request, context):
        if request.path[0].elem[-1].name == "ifindex":
            updates = [_update(port, "ifindex", uint_val=port) for port in self._numbers]
        else:
            updates = [
                _update(port, f"counters/{name}", uint_val=value)
                for port in self._numbers
                for name, value in self._counters.items()
            ]
        return gnmi.GetResponse(notification=[{"update": updates}])

    async def Subscribe(self, requests, context):
        first = [_update(port, "oper-status", string_val="UP") for port in self._numbers]
        yield gnmi.SubscribeResponse(update={"update": first})
        yield gnmi.SubscribeResponse(sync_response=True)
        while True:
            yield gnmi.SubscribeResponse(update={"update": [await self._changes.get()]})


def _update(port, leaf, **value):
    elements = [{"name": name} for name in f"interfaces/interface/state/{leaf}".split("/")]
    elements[1]["key"] = {"name": f"eth{port}"}
    return gnmi.Update(path={"elem": elements}, val=value)
