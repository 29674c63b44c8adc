//! C libraries are loaded at run time, so that this crate builds and is linted on a machine without them.

/// Declares a struct of C functions, and `load`, which finds each in the library under its own name.
macro_rules! c_library {
    ($api:ident in $file:literal: $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct $api {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $api {
            fn load() -> $crate::Result<Self> {
                // SAFETY: the library may be loaded at any time, and the types are those of its header. It is never
                // unloaded, so the functions stay valid.
                unsafe {
                    let library = libloading::Library::new($file);
                    let library = library.map_err(|error| format!("{error}; `ci/install.sh bench` installs it"))?;
                    let library = std::mem::ManuallyDrop::new(library);
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* })
                }
            }
        }
    };
}

pub(super) use c_library;
