<?php
// A small MCP server. Each session is a file, which holds the notifications still to be sent.

function answer(int $status, ?array $message = null): never
{
    http_response_code($status);
    header('Content-Type: application/json');
    exit($message ? json_encode(['jsonrpc' => '2.0'] + $message) : '');
}

function fail(int $status, mixed $id, int $code, string $text): never
{
    answer($status, ['id' => $id, 'error' => ['code' => $code, 'message' => $text]]);
}

function session_file(string $session): string
{
    return sys_get_temp_dir() . '/mcp-session-' . hash('sha256', $session);
}

function open_session(): array
{
    $session = bin2hex(random_bytes(16));
    touch(session_file($session));
    header("Mcp-Session-Id: $session");
    return [
        'protocolVersion' => '2025-06-18',
        'capabilities' => ['tools' => new stdClass(), 'logging' => new stdClass()],
        'serverInfo' => ['name' => 'php-fpm-example', 'version' => '1'],
    ];
}

// Holds this worker until the session ends or nginx closes the connection. PHP notices the latter
// only when it writes, so the keep-alive comment is what frees the worker.
function listen(string $file): never
{
    header('Content-Type: text/event-stream');
    while ($queue = @fopen($file, 'r+')) {
        flock($queue, LOCK_EX);
        $events = stream_get_contents($queue);
        ftruncate($queue, 0);
        fclose($queue);

        echo $events ?: ": keep-alive\n\n";
        flush();
        usleep(250000);
    }
    exit;
}

function notify(string $file, mixed $text): array
{
    $params = ['level' => 'info', 'data' => $text];
    $message = ['jsonrpc' => '2.0', 'method' => 'notifications/message', 'params' => $params];
    file_put_contents($file, 'data: ' . json_encode($message) . "\n\n", FILE_APPEND | LOCK_EX);
    return ['content' => [['type' => 'text', 'text' => json_encode(['pid' => getmypid()])]]];
}

const TOOL = [
    'name' => 'notify',
    'description' => "Sends a text to the session's listening stream",
    'inputSchema' => ['type' => 'object', 'properties' => ['text' => ['type' => 'string']]],
];

umask(0077);
$verb = $_SERVER['REQUEST_METHOD'];
$file = session_file($_SERVER['HTTP_MCP_SESSION_ID'] ?? '');
$message = json_decode(file_get_contents('php://input'), true);
$method = $message['method'] ?? null;
$id = $message['id'] ?? null;

if ($method === 'initialize') {
    answer(200, ['id' => $id, 'result' => open_session()]);
}
if (!isset($_SERVER['HTTP_MCP_SESSION_ID'])) {
    fail(400, $id, -32000, 'Mcp-Session-Id header is required');
}
if (!file_exists($file)) {
    fail(404, $id, -32001, 'Session not found');
}
if ($verb === 'GET') {
    listen($file);
}
if ($verb === 'DELETE') {
    unlink($file);
    answer(200);
}
if (!is_array($message)) {
    fail(400, null, -32700, 'Parse error');
}
if ($id === null || $method === null) {
    answer(202);
}

answer(200, ['id' => $id, 'result' => match ($method) {
    'ping', 'logging/setLevel' => new stdClass(),
    'tools/list' => ['tools' => [TOOL]],
    'tools/call' => ($message['params']['name'] ?? null) === TOOL['name']
        ? notify($file, $message['params']['arguments']['text'] ?? '')
        : fail(200, $id, -32602, 'Unknown tool'),
    default => fail(200, $id, -32601, 'Method not found'),
}]);
