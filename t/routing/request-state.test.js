// mcp_request_state. t/interop/sessionless-servers.test.js has the real servers.
import { api, as, OWNER, stores } from '../lib/admin.js';
import { sessionless } from '../lib/generations.js';
import { assert, assertFailedCall, assertOutcome, request, test, times } from '../lib/harness.js';
import { MEMORY, testOn } from '../lib/stores.js';

const OFF = 'mcp_request_state off;';
const onBothStores = testOn(stores);

const call = (params, options) =>
  sessionless('tools/call', { name: 'ask', arguments: {}, ...params }, options);

/** Issues `state`, which is JSON text, and answers a retry like `whoami`. */
async function asking(lab, count, { state = '"one"', events = false } = {}) {
  return times(count, () =>
    lab.scripted((x) => {
      if ('requestState' in x.message.params) return x.normal();
      const result = `{"requestState" : ${state},"issuer":"${x.backend.name}","resultType":"input_required"}`;
      const text = `{"jsonrpc":"2.0","id":${x.message.id},"result":${result}}`;
      if (!events) return x.reply(200, text, { 'Content-Type': 'application/json' });
      x.stream();
      x.res.end(`id: 7\r\ndata: ${text.replace(',"result"', '\r\ndata: ,"result"')}\r\n\r\n`);
    }),
  );
}

const ask = async (edge, options) => (await request(edge, call({}, options))).message.result;
const retry = (edge, { requestState }, options) => request(edge, call({ requestState }, options));

for (const events of [false, true]) {
  onBothStores(
    `a retry reaches the issuer through any edge (${events ? 'SSE' : 'JSON'})`,
    async (lab, start) => {
      const edges = await start({ servers: await asking(lab, 3, { events }) });
      const issuers = await times(6, async () => {
        const result = await ask(edges[0]);
        const answer = await retry(edges.at(-1), result);
        assert.equal(answer.value.server, result.issuer);
        await assertOutcome(answer, 'state_routed');
        return result.issuer;
      });
      assert.ok(new Set(issuers).size > 1);
    },
  );

  test(`the server gets its own bytes back (${events ? 'SSE' : 'JSON'})`, async (lab) => {
    const [edge] = await stores[MEMORY](lab, {
      servers: ['127.0.0.1:1'],
      location: 'client_max_body_size 8m;',
    });
    const states = [
      '""',
      String.raw`"\u00e9é\/\"\ud800\u0000😀"`,
      '"ngx-mcp.AAAA"',
      `"${'x'.repeat(3 << 20)}"`,
    ];
    for (const state of states) {
      const servers = await asking(lab, 2, { state, events });
      await edge.reload({ servers });
      const result = await ask(edge);
      assert.equal((await retry(edge, result)).value.server, result.issuer);
      const { body } = servers.find(({ name }) => name === result.issuer).requests.at(-1);
      assert.ok(body.includes(`"requestState":${state},`), state.slice(0, 40));
    }
  });
}

test("a state is its owner's, cannot be read, and cannot be altered", async (lab) => {
  const servers = await asking(lab, 1, { state: '"the secret"' });
  const edge = await lab.edge({ servers, location: OWNER });
  const { requestState } = await ask(edge, as('ann'));
  assert.ok(!Buffer.from(requestState.slice(8), 'base64url').includes('secret'));

  const flipped =
    requestState.slice(0, 40) + (requestState[40] === 'A' ? 'B' : 'A') + requestState.slice(41);
  for (const [state, who] of [
    [requestState, as('bob')],
    [requestState, {}],
    [flipped, as('ann')],
    ['ngx-mcp.', as('ann')],
    ['ngx-mcp.!', as('ann')],
  ]) {
    const sent = call({ requestState: state }, who);
    await assertFailedCall(await request(edge, sent), sent.body.id, 'state_foreign');
  }
  assert.equal(servers[0].requests.length, 1);
  await assertOutcome(await retry(edge, { requestState }, as('ann')), 'state_routed');
});

onBothStores(
  'when the issuer is dead, down or removed, another server is tried',
  async (lab, start) => {
    const [first, second] = await asking(lab, 2);
    const edges = await start({ servers: [first], keepalive: 0 });
    const result = await ask(edges[0]);
    await first.kill();
    for (const servers of [[first, second], [`${first.address} down`, second], [second]]) {
      await Promise.all(edges.map((edge) => edge.reload({ servers })));
      assert.equal((await retry(edges.at(-1), result)).value.server, second.name);
      assert.equal(second.requests.at(-1).message.params.requestState, 'one');
    }
  },
);

test('a state goes before a key, and to a server that is being emptied', async (lab) => {
  const servers = await asking(lab, 2);
  const [edge] = await stores[MEMORY](lab, { servers, location: 'mcp_key one;' });
  const result = await ask(edge);
  const { address } = servers.find(({ name }) => name === result.issuer);
  await api(edge, 'drain', { server: address, move: true });
  assert.notEqual((await ask(edge)).issuer, result.issuer);
  assert.equal((await retry(edge, result)).value.server, result.issuer);
});

test('a state passes as it is while the directive is off, and once it is on', async (lab) => {
  const servers = await asking(lab, 1);
  const edge = await lab.edge({ servers, upstream: OFF });
  const result = await ask(edge);
  assert.equal(result.requestState, 'one');
  await edge.reload({ upstream: '' });
  await assertOutcome(await retry(edge, result), 'passed');
});

test('an edge with the directive off unwraps a state', async (lab) => {
  const options = { servers: await asking(lab, 2), secrets: [lab.secret()] };
  const on = await lab.edge({ ...options, upstream: 'mcp_request_state on;' });
  const off = await lab.edge({ ...options, upstream: OFF });
  const result = await ask(on);

  for (let i = 0; i < 2; i++) {
    assert.equal((await retry(off, result)).value.server, result.issuer);
  }
  const { requests } = options.servers.find(({ name }) => name === result.issuer);
  assert.equal(requests.at(-1).message.params.requestState, 'one');
});

test("an edge that shares no secret with the issuer's gives a server the state", async (lab) => {
  const servers = await asking(lab, 1);
  const [first, second] = await times(2, () => lab.edge({ servers }));
  const { requestState } = await ask(first);

  await assertOutcome(await retry(first, { requestState }), 'state_routed');
  await assertOutcome(await retry(second, { requestState }), 'passed');
  assert.equal(servers[0].requests.at(-1).message.params.requestState, 'one');

  for (const text of ['"a","name":"other"', '{}', '1', '"a', '']) {
    const altered = requestState.replace(/[^.]*$/, Buffer.from(text).toString('base64url'));
    await assertOutcome(await retry(first, { requestState: altered }), 'state_foreign');
  }
  assert.equal(servers[0].requests.length, 3);
});

test("a tool's own data is never taken for a state", async (lab) => {
  const result = {
    resultType: 'complete',
    requestState: 'a',
    structuredContent: { resultType: 'input_required', requestState: 'b' },
  };
  const server = await lab.scripted((x) => x.result(result));
  const edge = await lab.edge({ servers: [server] });
  const answer = await request(edge, call({ arguments: { requestState: 'ngx-mcp.x' } }));
  assert.deepEqual(answer.message.result, result);
});
