use super::*;
use crate::model::frame::Language;

/// Each frame as `module|function|file`, where the module may be a language.
fn stack(frames: &[&str]) -> Vec<Arc<Frame>> {
    let frame = |text: &&str| {
        let mut parts = text.split('|').map(|it| Some(it.to_owned()).filter(|it| !it.is_empty()));
        let module = parts.next().flatten().unwrap();
        let language = match module.as_str() {
            "py" => Some(Language::Python),
            "jvm" => Some(Language::Java),
            "js" => Some(Language::JavaScript),
            "go" => Some(Language::Go),
            _ => None,
        };
        let (function, file) = (parts.next().flatten(), parts.next().flatten());
        Arc::new(Frame { module, language, function, file, ..Frame::default() })
    };
    frames.iter().map(frame).collect()
}

#[test]
fn the_users_frame_is_found_in_every_language() {
    // In each stack it is the last but one.
    let stacks: [&[&str]; 13] = [
        &["libc.so.6|strdup", "app|xstrdup|util.c", "app|leak_by_malloc|a.c", "app|main|a.c"],
        &["libz.so.1.2.13|deflateInit2_", "libplugin.so|open", "app|main"],
        &[
            "libstdc++.so.6|operator new(unsigned long)",
            "app|std::vector<shop::Order, std::allocator<shop::Order> >::push_back(shop::Order&&)",
            "app|shop::Cart::add(std::string const&)",
            "app|main",
        ],
        &[
            "app|alloc|/rustc/abc/library/alloc/src/alloc.rs",
            "app|slab::Slab<T>::insert|/home/u/.cargo/registry/src/x/slab-0.4.9/src/lib.rs",
            "app|app::cache::put|/src/cache.rs",
            "app|app::main|/src/main.rs",
        ],
        &[
            "app|<T as alloc::string::ToString>::to_string",
            "app|<alloc::vec::Vec<app::Row> as core::clone::Clone>::clone",
            "app|<app::Row as core::clone::Clone>::clone",
            "app|tokio::runtime::task::raw::poll",
        ],
        &[
            "_multiarray_umath.cpython-311-x86_64-linux-gnu.so|PyDataMem_UserNEW|alloc.c",
            "python3.11|_PyEval_EvalFrameDefault",
            "py|ones|/venv/lib/python3.11/site-packages/numpy/core/numeric.py",
            "py|wrapper|/usr/lib/python3.11/functools.py",
            "py|handle|/srv/app.py",
            "py|<module>|/venv/bin/gunicorn",
        ],
        &[
            "libjvm.so|Unsafe_AllocateMemory0",
            "jvm|java.nio.ByteBuffer.allocateDirect",
            "jvm|io.netty.buffer.PoolArena.allocate",
            "jvm|com.shop.Upload.read",
            "jvm|java.lang.Thread.run",
        ],
        &["js|alloc|node:buffer", "js|parse|/a/node_modules/qs/a.js", "js|get|/a/a.js", "node|"],
        &["go|bytes.growSlice", "go|x.io/y.Get|/go/pkg/mod/y.go", "go|main.keep", "go|main.main"],
        &["app|_cgo_1f_Cfunc_f", "go|main._Cfunc_f", "go|go.shop.io/cart.Add", "go|main.main"],
        &["postgres|", "postgres|palloc", "postgres|", "postgres|list_copy", "postgres|main"],
        &["python3.11|PyMem_Malloc", "libz.so.1|deflateInit2_", "python3.11|"],
        &["postgres|AllocSetAllocLarge", "postgres|palloc0", "postgres|ExecSort", "postgres|main"],
    ];
    for frames in stacks {
        assert_eq!(user_frame(&stack(frames)), Some(frames.len() - 2), "{frames:?}");
    }
    assert_eq!(user_frame(&stack(&["libc.so.6|mmap", "node|v8::Heap::Grow", "[anonymous]"])), None);
}

#[test]
fn folding_keeps_the_callee_and_drops_the_interpreter_frameworks_and_recursion() {
    let stack = stack(&[
        "libz.so.1|deflateInit2_",
        "python3.11|cfunction_call",
        "py|pack|/srv/app.py",
        "python3.11|_PyEval_EvalFrameDefault",
        "py|pack|/srv/app.py",
        "py|dispatch|/venv/site-packages/flask/app.py",
        "py|main|/srv/shop/__init__.py",
        "libc.so.6|__libc_start_main",
    ]);
    let folded = fold(&stack);
    assert_eq!(folded.callee.map(place).unwrap(), "deflateInit2_ (libz.so.1)");
    let places = Vec::from_iter(folded.frames.into_iter().map(place));
    assert_eq!(places, ["pack (app.py)", "main (shop/__init__.py)"]);
}

#[test]
fn names_lose_their_parameters_and_generics() {
    for (function, short) in [
        ("shop::Map<int, shop::Pair<a, b> >::put(int) const", "shop::Map::put"),
        ("(anonymous namespace)::grow(unsigned long)", "grow"),
        ("shop::Less::operator()(int, int)", "shop::Less::operator()"),
        ("shop::operator<<(std::ostream&)", "shop::operator<<"),
        ("<&mut app::Log<W> as std::io::Write>::write", "app::Log::write"),
        ("app::spawn::<fn() -> u8>::{{closure}}", "app::spawn::{{closure}}"),
        ("<unclosed", "<unclosed"),
    ] {
        assert_eq!(names::bare(function), short);
    }
}

#[test]
fn packages_are_named_as_each_language_names_them() {
    let cases: [(&[&str], Option<&str>); 9] = [
        (&["a|bytes::Bytes::copy", "a|shop::cart::db::Cart::add::{{closure}}"], Some("shop::cart")),
        (&["a|std::string::append(char)", "a|shop::Cart::add(int)", "a|main"], Some("shop")),
        (&["a|Cart::add(int)"], Some("Cart")),
        (&["libz.so.1|deflate", "a|main"], None),
        (&["py|ones|/v/site-packages/numpy/core/numeric.py", "py|f|/srv/a.py"], Some("numpy")),
        (&["libz.so.1|deflate", "py|f|/srv/shop/views.py"], Some("shop.views")),
        (&["jvm|java.util.zip.Inflater.init", "jvm|com.shop.Cart$1.run"], Some("com.shop")),
        (&["js|f|/a/node_modules/x/node_modules/@aws/s3/lib/a.js"], Some("@aws/s3")),
        (&["go|example.com/shop/cart.(*Cart).Add"], Some("example.com/shop/cart")),
    ];
    for (frames, expected) in cases {
        assert_eq!(package(&stack(frames)).as_deref(), expected, "{frames:?}");
    }
}
