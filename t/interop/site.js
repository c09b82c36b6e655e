// The two set-ups that the matrix compares: the module, and plain nginx as its control.
import { balancer } from '../lib/balancer.js';
import { METRICS, scrape } from '../lib/prometheus.js';
import { times, waitFor } from '../lib/util.js';
import { proxyPass } from '../lib/harness.js';
import { PeerServer } from './peers.js';

export class Site {
  /** `plain` makes the control. `oneGet` is for a server that allows a session one GET. */
  static async start(lab, { peer, transport, plain, oneGet }) {
    const servers = await times(plain ? 1 : 3, () =>
      lab.start(PeerServer, peer, { peer, transport }),
    );
    const mcp = `mcp workers; mcp_heartbeat 1s; ${oneGet ? 'mcp_keep_streams on;' : ''} ${METRICS}`;
    const edges = await lab.edges(plain ? 1 : 2, {
      servers,
      plain,
      redis: plain ? undefined : (await lab.redis()).patient,
      http: plain ? '' : 'mcp_recover on; mcp_call_metrics on;',
      // Any nginx closes idle connections at a reload, perhaps under a request that is on its way.
      server: `keepalive_timeout 0; ${plain ? 'proxy_buffering off; proxy_read_timeout 1h;' : mcp}
        location / { ${proxyPass()} }`,
    });
    const { port, cut } = await balancer(lab, edges);
    const url = `http://127.0.0.1:${port}/${transport === 'sse' ? 'sse' : 'mcp'}`;
    return Object.assign(new Site(), { servers, edges, url, cut, transport, plain, oneGet });
  }

  /** Once the clients have left, puts these directives in force. The control does without. */
  async configure(upstream) {
    this.cut();
    if (this.plain) return;
    await Promise.all(this.edges.map((edge) => edge.reload({ upstream })));
    await waitFor(
      () => this.edges.every((edge) => edge.allWorkers().length === 1),
      'the old workers to exit',
      60_000,
    );
  }

  /** Resolves once the old workers have ended the streams that they do not keep. */
  async reload() {
    const old = await Promise.all(this.edges.map((edge) => edge.reload()));
    const deadline = Date.now() + (this.plain ? 0 : 1500);
    const gone = (edge, i) => !edge.allWorkers().some((pid) => old[i].includes(pid));
    await waitFor(() => this.edges.every(gone) || Date.now() >= deadline);
  }

  async total(metric) {
    const scrapes = await Promise.all(this.edges.map(scrape));
    return scrapes.reduce((sum, { value }) => sum + (value(metric) ?? 0), 0);
  }

  accessLog(filter) {
    return this.edges.flatMap((edge) => edge.accessLog(filter));
  }

  notify() {
    this.servers.forEach((server) => server.notify());
  }
}
